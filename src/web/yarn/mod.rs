//! The part of the ResourceManager's REST API that has a meaning here, with Hadoop's names and types.

mod apps;
mod cluster;
mod format;
mod scheduler;

use std::sync::Arc;

use axum::Router;
use axum::routing::{any, get};

pub use format::RemoteException;

use super::error::ApiError;
use super::site::Site;

pub fn router() -> Router<Arc<Site>> {
    let left_out = async || {
        RemoteException::from(ApiError::not_found(
            "Sparkyard does not have this part of YARN's API; docs/dashboard.md lists what it has",
        ))
    };
    let routes = [
        ("", get(cluster::info)),
        ("/", get(cluster::info)),
        ("/info", get(cluster::info)),
        ("/metrics", get(cluster::metrics)),
        ("/nodes", get(cluster::nodes)),
        ("/nodes/{id}", get(cluster::node)),
        ("/scheduler", get(scheduler::scheduler)),
        ("/appstatistics", get(apps::statistics)),
        ("/apps", get(apps::list)),
        ("/apps/", get(apps::list)),
        ("/apps/{id}", get(apps::one)),
        ("/apps/{id}/appattempts", get(apps::attempts)),
        ("/apps/{id}/state", get(apps::state).put(apps::kill)),
        ("/apps/{id}/queue", get(apps::queue).put(apps::move_to)),
        ("/apps/{id}/priority", get(apps::priority).put(apps::set_priority)),
    ];
    let router = Router::new().route("/ws/{*rest}", any(left_out));
    routes
        .into_iter()
        .fold(router, |router, (path, handler)| router.route(&format!("/ws/v1/cluster{path}"), handler))
}
