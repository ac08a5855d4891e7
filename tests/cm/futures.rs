//! The futures, on one thread: any of them that blocked would stop the other side.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use uverbs::ErrorKind;
use uverbs::emulator::Model;

use crate::{PATIENCE, Site};

/// Polls `future` once, and drops it unless that finished it.
async fn cancel<T>(future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    match poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

fn connect_cancel_and_disconnect(site: &Site) {
    let scenario = async {
        let mut listener = site.listen();
        let (options, address) = (site.client.clone(), listener.local_addr());
        let connecting = tokio::spawn(async move { options.connect_async(address).await.unwrap() });
        // Every step of the handshake is taken by a future that is then dropped.
        let mut server = loop {
            match cancel(listener.accept_async()).await {
                Some(peer) => break peer.unwrap(),
                None => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        };
        let client = connecting.await.unwrap();
        assert!(
            cancel(server.connection.wait_disconnected_async())
                .await
                .is_none()
        );
        tokio::spawn(async move { drop(client) });
        server.connection.wait_disconnected_async().await.unwrap();

        let options = site.client.clone();
        let refused =
            tokio::spawn(async move { options.connect_async(address).await.unwrap_err() });
        listener.wait_async().await.unwrap().reject(&[]).unwrap();
        assert_eq!(refused.await.unwrap().kind(), ErrorKind::Rejected);

        let impatient = site.client.clone().timeout(Duration::from_millis(100));
        assert_eq!(
            impatient.connect_async(address).await.unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, scenario).await.unwrap() });
}

#[test]
fn cancelled_futures_lose_no_connection() {
    connect_cancel_and_disconnect(&Site::emulated(Model::Mlx5));
}

#[test]
#[ignore = "needs the lab's rxe devices"]
fn kernel_cancelled_futures_lose_no_connection() {
    connect_cancel_and_disconnect(&Site::rxe());
}
