use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use sandbox::{DEADLINE, Signal};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{Duration, sleep, timeout};

use crate::start_with_stand_in;

#[tokio::test]
async fn a_controller_sees_only_the_sandbox_and_can_be_restarted() {
    let sandbox = start_with_stand_in().await;
    let mut controller = sandbox.controller().env("EXTRA", "first").unset("HCLOUD_TOKEN").spawn().await;
    let expected = [
        "EXTRA=first".to_owned(),
        format!("HCLOUD_ENDPOINT={}", sandbox.hetzner.endpoint()),
        format!("KUBECONFIG={}", controller.proxy.kubeconfig().display()),
    ];
    sandbox.wait_for("its environment", async || expected.iter().all(|line| controller.logs().contains(line))).await;
    assert_eq!(controller.probe("/readyz").await, 0);
    assert_eq!(controller.terminate().await.signal(), Some(Signal::TERM.as_raw()));
    assert!(!controller.logs().contains("HCLOUD_TOKEN") && !controller.logs().contains("CARGO"));

    controller.set_env("EXTRA", "second");
    controller.respawn();
    sandbox.wait_for("its new environment", async || controller.logs().contains("EXTRA=second")).await;

    let kubeconfig = controller.proxy.kubeconfig().to_str().unwrap();
    assert!(sandbox.kubectl(&["--kubeconfig", kubeconfig, "get", "namespaces"]).await.contains("default"));
    assert!(controller.proxy.requests().iter().any(|request| request.is("GET", "namespaces")));

    let folder = sandbox.folder().to_owned();
    drop((controller, sandbox));
    assert!(!folder.exists());
}

/// Runs itself a second time, as the owner that gets killed.
#[tokio::test]
async fn nothing_outlives_an_owner_that_is_killed() {
    const IS_OWNER: &str = "SANDBOX_TEST_IS_OWNER";
    if std::env::var_os(IS_OWNER).is_some() {
        let sandbox = start_with_stand_in().await;
        println!("\n{} {}", sandbox.api_server_url(), sandbox.folder().display());
        sleep(DEADLINE).await;
        panic!("the owner was never killed");
    }

    let mut owner = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "processes::nothing_outlives_an_owner_that_is_killed", "--nocapture"])
        .env(IS_OWNER, "true")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines();
    let announcement = loop {
        let line = lines.next_line().await.unwrap().expect("the owner announces its sandbox");
        if let Some(announcement) = line.strip_prefix("https://") {
            break announcement.to_owned();
        }
    };
    let (address, folder) = announcement.split_once(' ').unwrap();
    assert!(Path::new(folder).exists() && TcpStream::connect(address).await.is_ok());

    owner.kill().await.unwrap();
    let cleaned_up = async {
        while Path::new(folder).exists() || TcpStream::connect(address).await.is_ok() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(DEADLINE, cleaned_up).await.expect("the API server and the folder are gone");
}
