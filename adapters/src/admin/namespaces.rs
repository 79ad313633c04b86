//! The admin calls for what is above a topic: clusters, tenants, and a tenant's namespaces.

use geminga_core::Error;
use serde::{Deserialize, Serialize};

use super::Method::{Delete, Get, Put};
use super::{Admin, Call};

/// Who manages a tenant, and where it may have namespaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tenant {
    /// The roles that manage it.
    pub admin_roles: Vec<String>,
    /// The clusters that it may use. A tenant that is created with none gets all that there are.
    pub allowed_clusters: Vec<String>,
}

impl Tenant {
    /// Adds a role that manages it.
    #[must_use]
    pub fn admin_role(mut self, role: impl Into<String>) -> Self {
        self.admin_roles.push(role.into());
        self
    }

    /// Adds a cluster that it may use.
    #[must_use]
    pub fn allowed_cluster(mut self, cluster: impl Into<String>) -> Self {
        self.allowed_clusters.push(cluster.into());
        self
    }
}

impl Admin {
    /// The names of all clusters.
    ///
    /// # Errors
    ///
    /// As for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn clusters(&self) -> Result<Vec<String>, Error> {
        self.call_for_names(Call::v2(Get, "clusters")).await
    }

    /// The names of all tenants.
    ///
    /// # Errors
    ///
    /// As for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn tenants(&self) -> Result<Vec<String>, Error> {
        self.call_for_names(Call::v2(Get, "tenants")).await
    }

    /// A tenant's settings.
    ///
    /// # Errors
    ///
    /// As for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn tenant(&self, name: &str) -> Result<Tenant, Error> {
        self.call_for_json(Call::v2(Get, "tenants").name(name)).await
    }

    /// Creates a tenant.
    ///
    /// # Errors
    ///
    /// As for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn create_tenant(&self, name: &str, mut tenant: Tenant) -> Result<(), Error> {
        if tenant.allowed_clusters.is_empty() {
            tenant.allowed_clusters = self.clusters().await?;
        }
        self.call_for_status(Call::v2(Put, "tenants").name(name).json(&tenant)).await
    }

    /// Deletes a tenant.
    ///
    /// # Errors
    ///
    /// `Http(409)` if it has namespaces. Otherwise as for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn delete_tenant(&self, name: &str) -> Result<(), Error> {
        self.call_for_status(Call::v2(Delete, "tenants").name(name)).await
    }

    /// A tenant's namespaces, each as `tenant/namespace`.
    ///
    /// # Errors
    ///
    /// As for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn namespaces(&self, tenant: &str) -> Result<Vec<String>, Error> {
        self.call_for_names(Call::v2(Get, "namespaces").name(tenant)).await
    }

    /// Creates `tenant/namespace`, on this cluster.
    ///
    /// # Errors
    ///
    /// As for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn create_namespace(&self, namespace: &str) -> Result<(), Error> {
        self.call_for_status(Call::namespace(Put, namespace)).await
    }

    /// Deletes `tenant/namespace`.
    ///
    /// # Errors
    ///
    /// `Http(409)` if it has topics. Otherwise as for [every admin call](Admin#errors).
    ///
    /// # Cancel safety
    ///
    /// As for [every admin call](Admin#cancel-safety).
    pub async fn delete_namespace(&self, namespace: &str) -> Result<(), Error> {
        self.call_for_status(Call::namespace(Delete, namespace)).await
    }
}
