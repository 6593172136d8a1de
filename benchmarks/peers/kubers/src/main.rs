//! The kube-rs peer, for pods alone. See ../../protocol.py for what it is given and what it prints.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // The pointer is to a valid timespec, which is all that the call needs.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn key_of(pod: &Pod, name: &str) -> String {
    format!("{}/{name}", pod.metadata.namespace.as_deref().unwrap_or_default())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let task: Value = serde_json::from_str(&std::env::args().nth(1).ok_or("no task")?)?;
    let count = |name: &str| task[name].as_u64().unwrap_or_default();
    let (listed, total) = (count("listed"), count("listed") + count("events"));
    let server = task["server"].as_str().ok_or("no server")?;
    let pods: Api<Pod> = Api::all(Client::try_from(Config::new(server.parse()?))?);

    let (store, writer) = reflector::store();
    let mut events = watcher(pods, watcher::Config::default().streaming_lists())
        .modify(|pod| pod.metadata.managed_fields = None)
        .reflect(writer)
        .boxed();
    // kube-rs has no index and no work queue outside a Controller, so plain sets stand in.
    let mut by_namespace: HashMap<String, HashSet<String>> = HashMap::new();
    let mut queue = HashSet::new();
    let (mut seen, mut matched) = (0, 0);
    let (mut cpu, mut wall) = (cpu_seconds(), Instant::now());
    while seen < total {
        let (pod, is_deleted) = match events.next().await.ok_or("the watch has ended")?? {
            Event::InitApply(pod) | Event::Apply(pod) => (pod, false),
            Event::Delete(pod) => (pod, true),
            Event::Init | Event::InitDone => continue,
        };
        let name = pod.name_any();
        let owner = pod.owner_references().iter().find(|each| each.controller == Some(true));
        queue.insert(key_of(&pod, owner.map_or(&name, |each| &each.name)));
        let names = by_namespace.entry(pod.namespace().unwrap_or_default()).or_default();
        if is_deleted {
            names.remove(&name);
        } else {
            names.insert(name);
        }
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        matched += u64::from(phase == Some("Running"));
        seen += 1;
        if seen == listed {
            (cpu, wall) = (cpu_seconds(), Instant::now());
            println!("synced");
        }
    }
    let (cpu, wall) = (cpu_seconds() - cpu, wall.elapsed().as_secs_f64());

    let stored = store.state();
    let lines = stored.iter().map(|pod| {
        format!("{} {}", key_of(pod, &pod.name_any()), pod.resource_version().unwrap_or_default())
    });
    let checksum: u64 = lines.map(|line| u64::from(crc32fast::hash(line.as_bytes()))).sum();
    let indexed: usize = by_namespace.values().map(HashSet::len).sum();
    let outcome = json!({
        "seen": seen, "matched": matched, "queued": queue.len(), "stored": stored.len(),
        "indexed": indexed, "checksum": checksum, "cpu": cpu, "wall": wall,
    });
    println!("{outcome}");
    Ok(())
}
