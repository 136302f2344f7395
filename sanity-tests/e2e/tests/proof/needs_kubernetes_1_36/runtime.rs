//! A container runtime that is down, is slow, is CRI-O, or sends malformed answers. The driver uses a socket that the
//! test serves. The test forwards each call to the node's containerd, and alters the answer.

use std::sync::Arc;

use downward_csi_proto::cri::image_service_client::ImageServiceClient;
use downward_csi_proto::cri::image_service_server::{ImageService, ImageServiceServer};
use downward_csi_proto::cri::runtime_service_client::RuntimeServiceClient;
use downward_csi_proto::cri::runtime_service_server::{RuntimeService, RuntimeServiceServer};
use downward_csi_proto::cri::{
    ContainerStatusRequest, ContainerStatusResponse, ImageStatusRequest, ImageStatusResponse,
};
use parking_lot::Mutex;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::*;

const SOCKET: &str = "/run/spoilt.sock";

/// A function that alters an answer of the runtime. If it returns `None`, the call is never answered.
type Spoil = fn(ContainerStatusResponse) -> Option<Result<ContainerStatusResponse, Status>>;

#[derive(Clone)]
struct Spoiler {
    real: Channel,
    spoil: Arc<Mutex<Spoil>>,
}

#[tonic::async_trait]
impl RuntimeService for Spoiler {
    async fn container_status(
        &self,
        request: Request<ContainerStatusRequest>,
    ) -> Result<Response<ContainerStatusResponse>, Status> {
        let answer = RuntimeServiceClient::new(self.real.clone()).container_status(request.into_inner()).await?;
        let spoil = *self.spoil.lock();
        match spoil(answer.into_inner()) {
            Some(answer) => answer.map(Response::new),
            None => std::future::pending().await,
        }
    }
}

#[tonic::async_trait]
impl ImageService for Spoiler {
    async fn image_status(
        &self,
        request: Request<ImageStatusRequest>,
    ) -> Result<Response<ImageStatusResponse>, Status> {
        ImageServiceClient::new(self.real.clone()).image_status(request.into_inner()).await
    }
}

fn serve() -> Spoiler {
    let spoiler = Spoiler {
        real: connect(Path::new("/run/containerd/containerd.sock")),
        spoil: Arc::new(Mutex::new(|it| Some(Ok(it)))),
    };
    block_on(async {
        let listener = Arc::new(tokio::net::UnixListener::bind(SOCKET).unwrap());
        let incoming =
            futures::stream::unfold(listener, async |it| Some((it.accept().await.map(|(stream, _)| stream), it)));
        let server = tonic::transport::Server::builder().add_service(RuntimeServiceServer::new(spoiler.clone()));
        tokio::spawn(server.add_service(ImageServiceServer::new(spoiler.clone())).serve_with_incoming(incoming));
    });
    spoiler
}

fn with_info(
    mut answer: ContainerStatusResponse,
    edit: fn(&mut Value),
) -> Option<Result<ContainerStatusResponse, Status>> {
    let mut info = serde_json::from_str(&answer.info["info"]).unwrap();
    edit(&mut info);
    answer.info.insert("info".to_owned(), info.to_string());
    Some(Ok(answer))
}

#[test]
fn a_bad_runtime_gives_unknown_in_time_and_holds_up_no_volume() {
    let _whole = whole_cluster();
    let _restore = driver::with_value("runtimeSocket", &format!("unix://{SOCKET}"), "");
    let (ns, mut markers) = (Namespace::new("runtime"), Markers::default());
    let value = markers.new_value();
    write(&ns, &value, "o1");
    let spec = with_env("web").with_container(json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
    let spec = spec.any_volume("db", secret("db")).behind_from("db", &[("refresh", "live")]).annotation(RELOADS, "*");
    let pod = run(&ns, &spec);
    holders(&ns, "secret/db").exits(3).says("runtimeSocket");
    let spoiler = serve();
    holders(&ns, "secret/db").exits(0);

    let nonsense = "a format that the driver cannot read";
    let spoilt: [(Option<Spoil>, &str); 7] = [
        (Some(|_| None), "has not answered in time"),
        (Some(|answer| Some(Err(Status::internal(answer.info["info"].clone())))), nonsense),
        (Some(|answer| Some(Ok(ContainerStatusResponse { status: None, ..answer }))), nonsense),
        (Some(|answer| with_info(answer, |info| *info = info.to_string().into())), nonsense),
        (Some(|answer| with_info(answer, |info| drop(info["runtimeSpec"]["process"]["env"].take()))), nonsense),
        (Some(|_| Some(Err(Status::not_found("")))), "has no record"),
        (None, "does not answer"),
    ];
    for (round, (spoil, cause)) in spoilt.into_iter().enumerate() {
        match spoil {
            Some(spoil) => *spoiler.spoil.lock() = spoil,
            None => std::fs::rename(SOCKET, format!("{SOCKET}.away")).unwrap(),
        }
        write(&ns, &value, &format!("round-{round}"));
        pod.target("db").wait_for("other", &format!("round-{round}"));
        // A driver that ran out of time would leave the volume's row unknown too.
        let ran = ns.cli("holders secret/db -o json").exits(1).says(cause);
        assert_eq!(ran.columns(&["through", "state"]), ["env unknown", "envFrom unknown", "volume current"], "{cause}");
        markers.assert_not_in("the answer", &format!("{ran:?}"));
        if round == 0 {
            run(&ns, &spec.clone().named("meanwhile")).delete();
            eventually("the other pod has gone", || api::find(&ns.path("v1", "pods/meanwhile")).is_none());
        }
    }
    markers.assert_not_in("the driver's log", &driver::logs());

    std::fs::rename(format!("{SOCKET}.away"), SOCKET).unwrap();
    check_cri_o(&spoiler);
}

/// CRI-O does not say which variables came from kubelet, so the driver has to tell them apart from the image's own
/// variables.
fn check_cri_o(spoiler: &Spoiler) {
    let spec = with_env("web").with_container(json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
    let states = |ns: &Namespace| ns.cli("holders secret/db -o json").columns(&["through", "state"]);
    for spoil in [as_cri_o, as_cri_o_an_hour_later] {
        *spoiler.spoil.lock() = spoil;
        let ns = namespace("cri-o");
        let pod = run(&ns, &spec);
        holders(&ns, "secret/db").exits(0);
        eventually("the driver has noted where each variable came from", || history(&pod).exists());
        write(&ns, "v1", "o2");
        eventually_eq("a changed key shows", ["env current", "envFrom old"], || states(&ns));
        ns.put(SECRET, "db", &[("key", "v1")]);
        eventually_eq("a deleted key shows", ["env current", "envFrom old"], || states(&ns));
    }
}

/// Makes an answer look like CRI-O's: leaves out kubelet's own list of variables, sets `TERM` and gives the host name.
fn as_cri_o(answer: ContainerStatusResponse) -> Option<Result<ContainerStatusResponse, Status>> {
    with_info(answer, |info| {
        info["config"].take();
        info["runtimeSpec"]["hostname"] = node::NAME.into();
        info["runtimeSpec"]["process"]["env"].as_array_mut().unwrap().insert(1, "TERM=xterm".into());
    })
}

/// Like [`as_cri_o`], for a container that started an hour before the driver first saw it.
fn as_cri_o_an_hour_later(mut answer: ContainerStatusResponse) -> Option<Result<ContainerStatusResponse, Status>> {
    answer.status.as_mut()?.created_at -= 3600 * 1_000_000_000;
    as_cri_o(answer)
}
