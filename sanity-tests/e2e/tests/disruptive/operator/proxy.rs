//! `HTTPS_PROXY` and `NO_PROXY`, against tinyproxy.

use sanity_tests::*;

const PASSWORD: &str = "proxy-password";
const IPV4: &str = "10.200.0.1";
const IPV6: &str = "[fd00:200::1]";
const NAME: &str = "kubernetes.default.svc";

struct Proxy(Server);

impl Proxy {
    fn start() -> Self {
        let config = format!("Port {{port}}\nLogLevel Connect\nBasicAuth driver {PASSWORD}\n");
        Self(Server::start(&config, |config, _| ["tinyproxy", "-d", "-c", config].map(String::from).into()))
    }

    fn url(&self) -> String {
        format!("http://driver:{PASSWORD}@{IPV4}:{}", self.0.port)
    }

    fn tunnels_to(&self, host: &str) -> usize {
        self.0.logs().matches(&format!("CONNECT {host}:443")).count()
    }
}

/// The warnings that mention `NO_PROXY`, in either case.
fn warnings(logs: &str) -> Vec<&str> {
    assert!(!logs.contains(PASSWORD), "the log has the proxy's password");
    logs.lines().filter(|line| line.contains("WARN") && line.to_uppercase().contains("NO_PROXY")).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Direct,
    Proxied,
}

#[test]
fn no_proxy_decides_the_route_to_the_api_server() {
    use Route::{Direct, Proxied};
    let _alone = alone();
    let (proxy, ns, mut rig) = (Proxy::start(), Namespace::new("proxy"), Rig::new(&["--log-level", "trace"]));
    ns.put(SECRET, "db", &[("key", "v1")]);
    ns.allow(ACCOUNT, SECRET, &["db"]);
    let pod = rig.pod(&ns, "web");
    // Each case has the API server's host, NO_PROXY, the expected route, and text that the single warning must contain.
    let cases = [
        (IPV4, "", Proxied, Some(IPV4)),
        (IPV6, "", Proxied, Some("fd00:200::1")),
        (NAME, "", Proxied, Some(NAME)),
        (IPV4, "10.201.0.0/16,fd00::/8,10.200.0.1:6443", Proxied, Some(IPV4)),
        (IPV6, "fd00:201::/32,0.0.0.0/0", Proxied, Some("fd00:200::1")),
        (NAME, "ult.svc,10.0.0.0/8", Proxied, Some(NAME)),
        (IPV4, "10.0.0.0/8", Direct, None),
        (IPV4, "10.200.0.1:443", Direct, None),
        (IPV4, "*", Direct, None),
        (IPV6, "fd00::/8", Direct, None),
        (NAME, ".svc", Direct, None),
        (NAME, "default.svc", Direct, None),
        (IPV4, " example.com , 10.0.0.0/8 ,", Direct, None),
        (IPV4, "10.0.0.0/99,10.0.0.0/8", Direct, Some("10.0.0.0/99")),
    ];
    for (n, (host, no_proxy, route, warning)) in cases.into_iter().enumerate() {
        let case = format!("{host} with NO_PROXY={no_proxy:?}");
        let [https, no] = if n % 2 == 0 { ["HTTPS_PROXY", "NO_PROXY"] } else { ["https_proxy", "no_proxy"] };
        rig.env = vec![(https.into(), proxy.url()), (no.into(), no_proxy.into())];
        rig.use_server(&format!("https://{host}:443"));
        let (tunnels, logged) = (proxy.tunnels_to(host), rig.logs().len());
        rig.serve();
        let volume = pod.volume("v", &[("secrets", "db")]);
        rig.publish(&volume);
        assert_eq!(volume.text("secrets/db/key"), "v1", "{case}");
        rig.unpublish(&volume);
        rig.kill();

        assert_eq!(if proxy.tunnels_to(host) > tunnels { Proxied } else { Direct }, route, "{case}");
        match (warning, &warnings(&rig.logs()[logged..])[..]) {
            (None, []) => {}
            (Some(named), [line]) if line.contains(named) => {}
            (_, found) => panic!("{case}: expected a warning of {warning:?}, found {found:?}"),
        }
    }
}

#[test]
fn the_installed_driver_uses_the_proxy_in_its_env() {
    let _alone = alone();
    let proxy = Proxy::start();
    let _values = super::install(&["env[0].name=HTTPS_PROXY", &format!("env[0].value={}", proxy.url())]);
    let ns = Namespace::new("proxy");
    assert_eq!(ns.run(&PodSpec::new("web").volume("v", &[])).main().text("/v/topology/zone"), "z1");
    assert!(proxy.tunnels_to("10.201.0.1") > 0, "{}", proxy.0.logs());
    let logs = driver::logs();
    assert!(matches!(warnings(&logs)[..], [line] if line.contains("10.201.0.1")), "{logs}");
}

#[test]
fn an_https_proxy_is_used_if_a_trusted_authority_vouches_for_it() {
    let _alone = alone();
    let (proxy, ns, mut rig) = (Proxy::start(), Namespace::with_objects("tls-proxy", &["db"]), Rig::new(&[]));
    let [key, certificate] = ["proxy.key", "proxy.crt"].map(|name| rig.file(name).display().to_string());
    let [cluster_key, cluster_certificate] =
        ["key", "crt"].map(|end| format!("{}/pki/api.{end}", node::state().display()));
    let request = format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=proxy -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=IP:{IPV4} -keyout {key} -out {certificate}"
    );
    node::run(&["sh", "-c", &request]);
    let own = TlsFront::start(&certificate, &key, proxy.0.port);
    let of_cluster = TlsFront::start(&cluster_certificate, &cluster_key, proxy.0.port);
    rig.use_server(&format!("https://{IPV4}:443"));
    let pod = rig.pod(&ns, "web");

    let pem = std::fs::read_to_string(&certificate).unwrap();
    for (front, trust, is_trusted) in [
        (&of_cluster, None, true),
        (&own, Some(("DOWNWARD_CSI_PROXY_CA", pem)), true),
        (&own, Some(("SSL_CERT_FILE", certificate)), true),
        (&own, None, false),
    ] {
        let url = format!("HTTPS://driver:{PASSWORD}@{IPV4}:{}", front.port);
        rig.env = trust.into_iter().chain([("HTTPS_PROXY", url)]).map(|(name, value)| (name.into(), value)).collect();
        let tunnels = proxy.tunnels_to(IPV4);
        rig.serve();
        if is_trusted {
            let volume = pod.volume("v", &[("secrets", "db")]);
            rig.publish(&volume);
            assert_eq!(volume.text("secrets/db/key"), "v1");
            rig.unpublish(&volume);
        } else {
            eventually("the log names the cause", || rig.logs().contains("proxy: invalid peer certificate"));
        }
        rig.kill();
        assert_eq!(proxy.tunnels_to(IPV4) > tunnels, is_trusted, "{:?}", rig.env);
    }
    assert!(!rig.logs().contains(PASSWORD));
}
