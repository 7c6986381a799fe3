//! The progress of a run's cache seed, which steps wait on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::watch;

use crate::infra::git::SeedStage;

#[derive(Clone)]
pub(crate) enum SeedStatus {
    Installing,
    /// The seed with this key has the result of setup, and the checks are running.
    Building(String),
    /// The key of the seed, if there is one.
    Finished(Option<String>),
}

#[derive(Clone)]
pub(crate) struct SeedProgress {
    /// The settings that the seed is built with.
    pub inputs: String,
    pub status: watch::Receiver<SeedStatus>,
    /// The number of steps that wait for the seed.
    pub waiter_count: Arc<AtomicUsize>,
}

impl SeedStatus {
    fn has_reached(&self, stage: SeedStage) -> bool {
        match self {
            Self::Installing => false,
            Self::Building(_) => stage == SeedStage::Installed,
            Self::Finished(_) => true,
        }
    }
}

impl SeedProgress {
    pub(crate) fn has_reached(&self, stage: SeedStage) -> bool {
        self.status.borrow().has_reached(stage)
    }

    /// Returns the seed's key once it has reached `stage`, or `None` if there is no seed.
    pub(crate) async fn wait_for_stage(&self, stage: SeedStage) -> Option<String> {
        let _waiter = Waiter::new(&self.waiter_count);
        let mut receiver = self.status.clone();
        let status = receiver.wait_for(|status| status.has_reached(stage)).await;
        match &*status.ok()? {
            SeedStatus::Installing => None,
            SeedStatus::Building(key) => Some(key.clone()),
            SeedStatus::Finished(key) => key.clone(),
        }
    }
}

/// Counts as a waiter until it is dropped.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
