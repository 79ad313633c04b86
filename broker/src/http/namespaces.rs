//! The admin routes of tenants and namespaces.

use geminga_proto::TopicName;
use serde_json::{Value, json};

use super::api::{Context, Outcome, Reply};
use crate::engine::namespaces::{Quota, Retention, Tenant};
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
    let body = call.json()?;
    let whole = |value: &Value| value.as_i64().ok_or_else(|| Reply::error(400, "The body lacks a whole number"));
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
        ("POST", ["deduplication"]) => {
            let on = body.as_bool().ok_or_else(|| Reply::error(400, "The body is true or false"))?;
            engine.edit_namespace(&name, |it| it.deduplication = Some(on))?;
        }
        ("POST", ["retention"]) => {
            let (minutes, megabytes) = (whole(&body["retentionTimeInMinutes"])?, whole(&body["retentionSizeInMB"])?);
            if minutes.min(megabytes) < -1 || (minutes == 0) != (megabytes == 0) {
                return Err(Reply::error(412, "Retention's time and size are both 0, or each is -1 or more than 0"));
            }
            engine.edit_namespace(&name, |it| it.retention = Some(Retention { minutes, megabytes }))?;
        }
        ("POST", ["messageTTL"]) => {
            let seconds = whole(&body)?.try_into().map_err(|_| Reply::error(412, "Invalid value for message TTL"))?;
            engine.edit_namespace(&name, |it| it.ttl = Some(seconds))?;
        }
        ("POST", ["backlogQuota"]) => {
            if call.parameter("backlogQuotaType").is_some_and(|kind| kind != "destination_storage") {
                return Err(Reply::error(501, "This broker has quotas on a backlog's size, but none on its age"));
            }
            let policy = body["policy"].as_str().filter(|policy| Quota::POLICIES.contains(policy));
            let policy =
                policy.ok_or_else(|| Reply::error(400, format!("The policy is one of {:?}", Quota::POLICIES)))?;
            let quota =
                Quota { bytes: whole(&body["limitSize"]).or_else(|_| whole(&body["limit"]))?, policy: policy.into() };
            engine.edit_namespace(&name, |it| it.quota = Some(quota))?;
        }
        ("DELETE", ["deduplication"]) => engine.edit_namespace(&name, |it| it.deduplication = None)?,
        ("DELETE", ["retention"]) => engine.edit_namespace(&name, |it| it.retention = None)?,
        ("DELETE", ["messageTTL"]) => engine.edit_namespace(&name, |it| it.ttl = None)?,
        ("DELETE", ["backlogQuota"]) => engine.edit_namespace(&name, |it| it.quota = None)?,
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
    let namespace = context.engine.namespace(name)?;
    let retention = namespace
        .retention
        .map(|it| json!({ "retentionTimeInMinutes": it.minutes, "retentionSizeInMB": it.megabytes }));
    let quotas = namespace.quota.as_ref().map_or(json!({}), |quota| {
        json!({ "destination_storage": { "limit": quota.bytes, "limitSize": quota.bytes, "limitTime": -1, "policy": quota.policy } })
    });
    Ok(Reply::json(&match path {
        [] => json!({
            "replication_clusters": ["standalone"],
            "deduplicationEnabled": namespace.deduplication,
            "retention_policies": retention,
            "message_ttl_in_seconds": namespace.ttl,
            "backlog_quota_map": quotas,
        }),
        ["deduplication"] => json!(namespace.deduplication),
        ["retention"] => json!(retention),
        ["messageTTL"] => json!(namespace.ttl),
        ["backlogQuotaMap"] => quotas,
        _ => return Err(context.call.unknown()),
    }))
}
