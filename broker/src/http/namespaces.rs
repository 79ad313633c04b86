//! The admin routes of tenants and namespaces.

use geminga_proto::TopicName;
use serde_json::json;

use super::api::{Context, Outcome, Reply};
use super::policies;
use crate::engine::namespaces::Tenant;
use crate::policy::Action;

pub(super) fn tenants(context: &mut Context<'_>, path: &[&str]) -> Outcome {
    let call = context.call;
    // A policy file gives rights to namespaces, and none to whole tenants.
    if context.engine.settings().policy.is_strict() {
        return Err(Reply::error(401, "Under a strict policy, tenants are those of the policy file"));
    }
    match (&*call.method, path) {
        ("GET", []) => return Ok(Reply::json(&json!(context.engine.tenant_names()))),
        ("GET", [name]) => {
            let tenant = context.engine.tenant(name)?;
            return Ok(Reply::json(&json!({ "adminRoles": tenant.admin_roles, "allowedClusters": tenant.clusters })));
        }
        ("PUT", [name]) => {
            let body = call.json()?;
            let list = |key: &str| serde_json::from_value(body[key].clone()).unwrap_or_default();
            context
                .engine
                .create_tenant(name, Tenant { admin_roles: list("adminRoles"), clusters: list("allowedClusters") })?;
        }
        ("DELETE", [name]) => context.engine.delete_tenant(name).map_err(Reply::not_allowed_as(409))?,
        _ => return Err(call.unknown()),
    }
    Ok(Reply::done())
}

pub(super) fn namespaces(context: &mut Context<'_>, path: &[&str]) -> Outcome {
    let call = context.call;
    let (name, path) = match (&*call.method, path) {
        ("GET", [tenant]) => {
            let mut names = context.engine.namespace_names(tenant)?;
            names
                .retain(|name| [true, false].into_iter().any(|persistent| context.may(Action::Look, persistent, name)));
            return Ok(Reply::json(&json!(names)));
        }
        (_, [tenant, namespace, rest @ ..]) => (format!("{tenant}/{namespace}"), rest),
        _ => return Err(call.unknown()),
    };
    if call.method == "GET" {
        return read(context, &name, path);
    }
    context.allow(Action::Manage, true, &name)?;
    let engine = &mut *context.engine;
    match (&*call.method, path) {
        ("PUT", []) => engine.create_namespace(&name)?,
        ("DELETE", []) => {
            if context.engine.topics_in(&name, false).next().is_some() {
                context.allow(Action::Manage, false, &name)?;
            }
            context.engine.delete_namespace(&name, call.flag("force", false)).map_err(Reply::not_allowed_as(409))?;
        }
        ("PUT", ["unload"]) => {
            engine.namespace(&name)?;
            let topics: Vec<_> = engine.topics_in(&name, true).cloned().collect();
            topics.iter().try_for_each(|topic| engine.unload(topic.as_str()))?;
        }
        (_, [route]) => {
            let edited = policies::edited(engine.namespace(&name)?.clone(), call, route)?;
            engine.set_namespace_policies(&name, edited)?;
        }
        _ => return Err(call.unknown()),
    }
    Ok(Reply::done())
}

fn read(context: &Context<'_>, name: &str, path: &[&str]) -> Outcome {
    let domains: &[bool] = match context.call.parameter("mode") {
        Some("NON_PERSISTENT") => &[false],
        Some("ALL") => &[true, false],
        _ => &[true],
    };
    context.allow(Action::Look, domains[0], name)?;
    if path == ["topics"] {
        context.engine.check_namespace(name).map_err(|refusal| Reply::error(404, refusal.message))?;
        let visible = domains.iter().filter(|&&persistent| context.may(Action::Look, persistent, name));
        let topics = visible.flat_map(|&persistent| context.engine.topics_in(name, persistent));
        return Ok(Reply::json(&topics.map(TopicName::as_str).collect()));
    }
    let set = context.engine.namespace(name)?;
    let read = |route: &str| policies::read(set, route);
    Ok(Reply::json(&match path {
        [] => json!({
            "replication_clusters": ["standalone"],
            "deduplicationEnabled": read("deduplication"),
            "retention_policies": read("retention"),
            "message_ttl_in_seconds": read("messageTTL"),
            "backlog_quota_map": read("backlogQuotaMap"),
        }),
        _ => read(&path.join("/")).ok_or_else(|| context.call.unknown())?,
    }))
}
