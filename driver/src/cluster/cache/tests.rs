//! Tests the cache against an in-memory API server, with a paused clock.

use std::time::Duration;

use downward_csi_model::call::{PodIdentity, Token};
use downward_csi_model::limits::Limits;
use downward_csi_model::source::Kind;
use tokio::time::{sleep, timeout};

use super::*;
use crate::fake_api::{DRIVER_TOKEN, Key, NODE, Role, Server, World};
use crate::kube::{Endpoint, NodeIdentity, OwnToken};

/// A wait that is longer than any delay of the in-memory API server, and shorter than any polling interval.
const MOMENT: Duration = Duration::from_secs(3);

struct Fixture {
    world: Arc<Mutex<World>>,
    cache: Arc<Cache>,
}

impl Fixture {
    fn new() -> Self {
        fastrand::seed(1);
        let world = Arc::<Mutex<World>>::default();
        let endpoint =
            Endpoint { transport: Arc::new(Server(world.clone())), token: OwnToken::Fixed(DRIVER_TOKEN.into()) };
        let api = Arc::new(Api::new(endpoint, NODE, NodeIdentity::On, Metrics::default()));
        let fixture = Self { world, cache: Cache::new(api, Budget::new(Limits::DEFAULT), Metrics::default()) };
        fixture.put("v1");
        fixture
    }

    fn put(&self, value: &str) {
        self.world.lock().put(&Key::new("secrets", "shop", "db"), value, "");
    }

    /// Gives the account this Role, and returns an identity whose token is `NAMESPACE-ACCOUNT`.
    fn identity(&self, namespace: &str, account: &str, role: Role) -> Identity {
        let token = format!("{namespace}-{account}");
        let mut world = self.world.lock();
        world.roles.insert((namespace.into(), account.into()), role);
        world.tokens.insert(token.clone(), (namespace.into(), account.into()));
        let [namespace, name, uid, service_account] = [namespace, "pod", "uid", account].map(str::to_owned);
        let token = Token { value: token.into(), expires: jiff::Timestamp::MAX };
        Identity::of_pod(&PodIdentity { namespace, name, uid, service_account }, Some(token))
    }

    fn follow_as(&self, identity: &Identity, namespace: &str, name: &str) -> Subscription {
        let object = ObjectName { kind: Kind::Secret, name: name.to_owned() };
        let subscription = self.cache.subscribe(namespace, &object, identity, Fresh::Since(Instant::now()));
        subscription.follow();
        subscription
    }

    fn follow(&self, account: &str, role: Role) -> Subscription {
        self.follow_as(&self.identity("shop", account, role), "shop", "db")
    }

    /// How many times the API server is asked for the object while `work` runs.
    async fn reads(&self, work: impl Future<Output = ()>) -> usize {
        self.world.lock().requests.clear();
        work.await;
        self.world.lock().requests.iter().filter(|(_, uri)| uri.ends_with("/db")).count()
    }
}

fn value(subscription: &mut Subscription) -> String {
    match subscription.reading().map(|reading| reading.answer) {
        Some(Answer::Present(cached)) => String::from_utf8_lossy(cached.object.data["a"].bytes()).into(),
        Some(Answer::Absent) => "absent".into(),
        Some(Answer::Forbidden) => "forbidden".into(),
        Some(Answer::TooLarge(_) | Answer::Failed(_)) => "failed".into(),
        None => "unread".into(),
    }
}

async fn until(subscription: &mut Subscription, expected: &str, longest_wait: Duration) {
    let wait = async {
        while value(subscription) != expected {
            subscription.changed().await;
        }
    };
    let waited = timeout(longest_wait, wait).await;
    assert!(waited.is_ok(), "expected {expected}, found {}", value(subscription));
}

#[tokio::test(start_paused = true)]
async fn accounts_share_one_watch_and_one_copy_and_each_proves_its_own_permission() {
    let fixture = Fixture::new();
    let mut allowed = ["web", "web", "job"].map(|account| fixture.follow(account, Role::Full));
    let mut refused = fixture.follow("stranger", Role::Revoked);
    sleep(MOMENT).await;
    assert_eq!(fixture.world.lock().watched().len(), 1);

    let rotate = async {
        fixture.put("v2");
        sleep(MOMENT).await;
    };
    assert_eq!(fixture.reads(rotate).await, 3, "one for each account");
    assert_eq!((value(&mut allowed[0]), value(&mut refused)), ("v2".into(), "forbidden".into()));
    let [first, second, third] = allowed.each_mut().map(|one| one.reading().unwrap().answer);
    assert!(first == second && second == third, "each account has a copy of its own");

    drop((allowed, refused, first, second, third));
    sleep(MOMENT).await;
    assert_eq!((fixture.world.lock().watched().len(), fixture.cache.budget.held(crate::budget::Holder::Cache)), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_first_publish_is_fresh_while_the_watch_is_stalled() {
    let fixture = Fixture::new();
    let _first = fixture.follow("web", Role::Full);
    sleep(MOMENT).await;
    fixture.world.lock().stall_watches();
    fixture.put("v2");
    let mut second = fixture.follow("web", Role::Full);
    assert_eq!(value(&mut second), "unread");
    until(&mut second, "v2", MOMENT).await;
}

#[tokio::test(start_paused = true)]
async fn a_recent_read_serves_the_pods_that_were_seen_before_it_began_and_no_other() {
    let fixture = Fixture::new();
    let volumes = serde_json::json!([{"name": "v", "secret": {"secretName": "db"}}]);
    let account = ("shop".to_owned(), "web".to_owned());
    fixture.world.lock().create_pod_with("pod", &account, |pod| pod["spec"]["volumes"] = volumes);
    let (before, object) = (Instant::now(), ObjectName { kind: Kind::Secret, name: "db".to_owned() });
    sleep(MOMENT).await;
    let _first = fixture.follow_as(&Identity::of_node(), "shop", "db");
    sleep(MOMENT).await;
    fixture.world.lock().stall_watches();
    let publish = async |seen, expected| {
        let mut subscription = fixture.cache.subscribe("shop", &object, &Identity::of_node(), Fresh::Since(seen));
        subscription.first_answer().await;
        assert_eq!(value(&mut subscription), expected);
    };
    assert_eq!(fixture.reads(publish(before, "v1")).await, 0);
    fixture.put("v2");
    assert_eq!(fixture.reads(publish(Instant::now(), "v2")).await, 1);
    fixture.put("v3");
    sleep(4 * MOMENT).await;
    assert_eq!(fixture.reads(publish(before, "v3")).await, 1);
}

#[tokio::test(start_paused = true)]
async fn bookmarks_spare_a_watch_its_renewals_and_a_stalled_one_is_replaced_either_way() {
    for (has_bookmarks, requests) in [(true, 2..=4), (false, 12..=25)] {
        let fixture = Fixture::new();
        let mut subscription = fixture.follow("web", Role::Full);
        sleep(MOMENT).await;
        fixture.world.lock().requests.clear();
        for _minute in 0..125 {
            sleep(Duration::from_secs(60)).await;
            if has_bookmarks {
                fixture.world.lock().send_bookmarks();
            }
        }
        let made = fixture.world.lock().requests.len();
        assert!(requests.contains(&made), "{made} requests in two hours");
        fixture.world.lock().stall_watches();
        fixture.put("v2");
        until(&mut subscription, "v2", Duration::from_secs(if has_bookmarks { 305 } else { 635 })).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_watched_object_is_not_polled_and_an_unwatched_one_is() {
    for (role, expected) in [(Role::Full, 0..=0), (Role::GetOnly, 9..=11)] {
        let fixture = Fixture::new();
        let _subscription = fixture.follow("web", role);
        sleep(MOMENT).await;
        let reads = fixture.reads(sleep(Duration::from_secs(600))).await;
        assert!(expected.contains(&reads), "{reads} reads with {role:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_read_is_repeated_at_the_quickest_pace_of_its_volumes() {
    let fixture = Fixture::new();
    let [mut waiting, _mounted] = [(); 2].map(|()| fixture.follow("web", Role::Revoked));
    waiting.set_pace(Pace::Urgent);
    until(&mut waiting, "forbidden", MOMENT).await;
    let minute = || sleep(Duration::from_secs(60));
    assert!((10..=14).contains(&fixture.reads(minute()).await));
    drop(waiting);
    assert!(fixture.reads(minute()).await <= 2);
}

#[tokio::test(start_paused = true)]
async fn a_renewed_token_ends_a_401_at_once() {
    let fixture = Fixture::new();
    let identity = fixture.identity("shop", "web", Role::Full);
    let account = fixture.world.lock().tokens.remove("shop-web").unwrap();
    let mut subscription = fixture.follow_as(&identity, "shop", "db");
    sleep(Duration::from_secs(600)).await;
    assert_eq!(value(&mut subscription), "failed");

    fixture.world.lock().tokens.insert("renewed".into(), account);
    assert!(identity.renew(Token { value: "renewed".into(), expires: jiff::Timestamp::MAX }));
    subscription.token_renewed();
    until(&mut subscription, "v1", Duration::from_secs(1)).await;
}

impl Fixture {
    /// Creates a pod on the node whose built-in volume names the object, which lets the node read it.
    fn name_in_a_volume(&self) {
        let mut world = self.world.lock();
        world.create_pod("pod", &("shop".into(), "web".into()));
        let volumes = serde_json::json!([{"name": "v", "secret": {"secretName": "db"}}]);
        world.edit_pod("pod", |pod| pod["spec"]["volumes"] = volumes);
    }
}

#[tokio::test(start_paused = true)]
async fn the_nodes_watch_is_proof_for_the_node_and_for_nobody_else() {
    let fixture = Fixture::new();
    fixture.name_in_a_volume();
    let mut as_node = fixture.follow_as(&Identity::of_node(), "shop", "db");
    sleep(MOMENT).await;
    let rotate = async {
        fixture.put("v2");
        until(&mut as_node, "v2", MOMENT).await;
    };
    assert_eq!(fixture.reads(rotate).await, 0);

    let mut direct = fixture.follow("web", Role::Revoked);
    sleep(MOMENT).await;
    fixture.put("v3");
    sleep(MOMENT).await;
    assert_eq!([value(&mut as_node), value(&mut direct)], ["v3", "forbidden"]);
    assert_eq!(fixture.world.lock().watched().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_late_event_of_the_nodes_watch_takes_nothing_back() {
    let fixture = Fixture::new();
    fixture.name_in_a_volume();
    let mut first = fixture.follow_as(&Identity::of_node(), "shop", "db");
    sleep(MOMENT).await;
    fixture.world.lock().stall_watches();
    fixture.put("v2");
    fixture.put("v3");
    until(&mut fixture.follow_as(&Identity::of_node(), "shop", "db"), "v3", MOMENT).await;

    fixture.world.lock().deliver_late(&Key::new("secrets", "shop", "db"), "v2");
    sleep(MOMENT).await;
    assert_eq!(value(&mut first), "v3");
}

#[tokio::test(start_paused = true)]
async fn the_node_soon_tries_again_when_the_authoriser_is_behind() {
    let fixture = Fixture::new();
    let mut subscription = fixture.follow_as(&Identity::of_node(), "shop", "db");
    until(&mut subscription, "failed", MOMENT).await;
    fixture.name_in_a_volume();
    until(&mut subscription, "v1", Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn in_transition_the_pods_token_stands_in_for_the_node() {
    let fixture = Fixture::new();
    fixture.world.lock().refuses_node = true;
    let mut subscription = fixture.follow_as(&fixture.identity("shop", "web", Role::Full).behind_node(), "shop", "db");
    until(&mut subscription, "v1", MOMENT).await;
    sleep(MOMENT).await;
    fixture.put("v2");
    until(&mut subscription, "v2", MOMENT).await;
}
