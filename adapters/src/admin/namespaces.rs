//! Tenants and namespaces.

use serde::{Deserialize, Serialize};

use super::Method::{Delete, Get, Put};
use super::{Admin, Call};
use crate::Error;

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
    pub async fn clusters(&self) -> Result<Vec<String>, Error> {
        self.names(Call::v2(Get, "clusters")).await
    }

    /// The names of all tenants.
    pub async fn tenants(&self) -> Result<Vec<String>, Error> {
        self.names(Call::v2(Get, "tenants")).await
    }

    /// A tenant's settings.
    pub async fn tenant(&self, name: &str) -> Result<Tenant, Error> {
        self.ask(Call::v2(Get, "tenants").name(name)).await
    }

    /// Creates a tenant.
    pub async fn create_tenant(&self, name: &str, mut tenant: Tenant) -> Result<(), Error> {
        if tenant.allowed_clusters.is_empty() {
            tenant.allowed_clusters = self.clusters().await?;
        }
        self.change(Call::v2(Put, "tenants").name(name).json(&tenant)).await
    }

    /// Deletes a tenant. It is a 409 if it has namespaces.
    pub async fn delete_tenant(&self, name: &str) -> Result<(), Error> {
        self.change(Call::v2(Delete, "tenants").name(name)).await
    }

    /// A tenant's namespaces, each as `tenant/namespace`.
    pub async fn namespaces(&self, tenant: &str) -> Result<Vec<String>, Error> {
        self.names(Call::v2(Get, "namespaces").name(tenant)).await
    }

    /// Creates `tenant/namespace`, on this cluster.
    pub async fn create_namespace(&self, namespace: &str) -> Result<(), Error> {
        self.change(Call::namespace(Put, namespace)).await
    }

    /// Deletes `tenant/namespace`. It is a 409 if it has topics.
    pub async fn delete_namespace(&self, namespace: &str) -> Result<(), Error> {
        self.change(Call::namespace(Delete, namespace)).await
    }

    /// A list, sorted.
    pub(super) async fn names(&self, call: Call) -> Result<Vec<String>, Error> {
        let mut names: Vec<String> = self.ask(call).await?;
        names.sort();
        Ok(names)
    }
}
