//! Builds the HCloudNodeClass of one node group, and the Secret with its user data.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{
    Converter, ImportError, Lookup, ServerConfig, check_count,
    cloud_init::ReservedResources,
    manifest, object_name,
    source::{NodeGroup, boolean},
};
use crate::{
    api::{
        HCloudNodeClass, Labels,
        names::{CLASS_GROUP, CLASS_KIND},
        selector::ResourceKind,
        validate,
    },
    migrate::takeover::GROUP,
};

const SECRET_KEY: &str = "user-data";
const MOST_FIREWALLS: usize = 5;

impl Converter<'_> {
    fn known(&self, lookup: Lookup) -> Result<Result<i64, String>, ImportError> {
        self.project.ids.get(&lookup).cloned().ok_or(ImportError::NeedsLookup(lookup))
    }

    /// cluster-autoscaler carries on without what it cannot find, so its servers lack that too.
    fn id(&mut self, kind: ResourceKind, name: &str) -> Result<Option<i64>, ImportError> {
        if let Some(id) = name.parse().ok().filter(|id| *id > 0) {
            return Ok(Some(id));
        }
        let known = self.known(Lookup::Named { kind, name: name.to_owned() })?;
        if let Err(choices) = &known {
            let advice = format!("LEFT OUT, as the project has none of that name; {choices}");
            self.note(format!("{} {name:?}", kind.noun()), advice);
        }
        Ok(known.ok())
    }

    /// Only the predictions go by `spec.kubelet` here, as the user data is passed on untouched.
    fn carry_over_reservations(&mut self, subject: &str, server: &ServerConfig, spec: &mut Value) {
        let ReservedResources { kubelet, unreadable } = server.join.reservations();
        if !kubelet.is_null() {
            spec["kubelet"] = kubelet;
        }
        for field in unreadable {
            self.note(subject, format!("its cloud-init sets the kubelet's {field}; copy that to spec.kubelet"));
        }
        if server.cloud_init.is_some() && server.join.is_opaque() {
            self.note(subject, "its cloud-init cannot be read; copy its labels, taints and reservations yourself");
        }
    }

    fn image_selector(&mut self, group: &NodeGroup, text: &str) -> Result<Value, ImportError> {
        let release = text.split_once('-').filter(|(family, version)| {
            ["ubuntu", "debian"].contains(family) && version.split('.').all(|part| part.parse::<u8>().is_ok())
        });
        let equality = |term: &str| {
            let (key, value) = term.split_once("==").or_else(|| term.split_once('='))?;
            if key.ends_with('!') { None } else { Some((key.trim().to_owned(), value.trim().to_owned())) }
        };
        Ok(if let Ok(id) = text.parse::<i64>() {
            json!({"family": "snapshot", "ids": [id]})
        } else if let Some((family, version)) = release {
            json!({"family": family, "version": version})
        } else if let Some(selector) = text.split(',').map(equality).collect::<Option<Labels>>() {
            json!({"family": "snapshot", "selector": selector})
        } else {
            let id = self.known(Lookup::Image { text: text.to_owned(), architecture: self.architecture(group) })??;
            let advice = format!("its image is pinned to today's match, {id}; edit imageSelector for a newer one");
            self.note(format!("group {}", group.name), advice);
            json!({"family": "snapshot", "ids": [id]})
        })
    }

    pub(super) fn class(&mut self, group: &NodeGroup, server: &mut ServerConfig) -> Result<Value, ImportError> {
        let source = self.source;
        let name = object_name(&group.name);
        let subject = format!("group {}", group.name);
        let image = server.image.as_deref().ok_or_else(|| format!("{subject} has no image; set imagesForArch"))?;
        let spec = json!({
            "locations": [group.location],
            "imageSelector": self.image_selector(group, image.trim())?,
            "placementGroupStrategy": "none",
            "repair": {"after": self.scale_down.unready},
            "scaleDown": {"usePaidHour": true},
            // New servers get the group's label too, so label selectors keep applying and the migration can be undone.
            "labels": {GROUP: group.name},
        });
        let mut class = manifest(&format!("{CLASS_GROUP}/v1"), CLASS_KIND, &name, spec);
        checked_class(&class).map_err(|problem| format!("{subject}: {problem}"))?;
        let server_labels: Labels = server.config.take("serverLabels", "an object of texts")?;
        check_count(&subject, server_labels.len(), "server labels")?;
        for (key, value) in server_labels {
            let mut with_it = class.clone();
            with_it["spec"]["labels"][&key] = value.into();
            match checked_class(&with_it) {
                Ok(_) if key != GROUP => class = with_it,
                _ => self.note(format!("{subject}, server label {key:?}"), "it is reserved or invalid; use another"),
            }
        }
        let spec = &mut class["spec"];
        if let Some(network) = source.variable("HCLOUD_NETWORK")
            && let Some(id) = self.id(ResourceKind::Network, network)?
        {
            spec["networkID"] = id.into();
        }
        match server.subnet.as_deref().map(str::parse::<Ipv4Net>) {
            Some(Ok(_)) if spec.get("networkID").is_none() => self.note(&subject, "its subnet needs HCLOUD_NETWORK"),
            Some(Ok(subnet)) => spec["subnet"] = subnet.trunc().to_string().into(),
            Some(Err(_)) => return Err(format!("{subject}: write its subnet range like 10.0.1.0/24").into()),
            None => {}
        }
        let own: Vec<Value> = server.config.take("firewalls", "a list of names or IDs")?;
        check_count(&subject, own.len(), "firewalls")?;
        let own = own.iter().map(|firewall| firewall.as_str().map_or_else(|| firewall.to_string(), str::to_owned));
        let firewalls = source.variable("HCLOUD_FIREWALL").map(str::to_owned).into_iter().chain(own);
        let firewalls: BTreeSet<i64> = firewalls
            .filter_map(|firewall| self.id(ResourceKind::Firewall, &firewall).transpose())
            .collect::<Result<_, _>>()?;
        match firewalls.len() {
            0 => {}
            1..=MOST_FIREWALLS => spec["firewallIDs"] = json!(firewalls),
            _ => return Err(format!("{subject}: a server takes at most {MOST_FIREWALLS} firewalls").into()),
        }
        if let Some(key) = source.variable("HCLOUD_SSH_KEY")
            && let Some(id) = self.id(ResourceKind::SshKey, key)?
        {
            spec["sshKeyIDs"] = json!([id]);
        }
        for (variable, field) in
            [("HCLOUD_PUBLIC_IPV4", "enablePublicIPv4"), ("HCLOUD_PUBLIC_IPV6", "enablePublicIPv6")]
        {
            if let Some(text) = source.variable(variable) {
                spec[field] = boolean(variable, text)?.into();
            }
        }
        let is_private = spec["enablePublicIPv4"] == false && spec["enablePublicIPv6"] == false;
        if is_private && spec.as_object_mut().and_then(|fields| fields.remove("firewallIDs")).is_some() {
            self.note(
                &subject,
                "its firewalls are left out, as Hetzner applies none to a server without a public address",
            );
        }
        self.carry_over_reservations(&subject, server, spec);
        if server.config.text("placementGroup")?.is_some() {
            spec["placementGroupStrategy"] = "spread".into();
            let advice = "new servers are spread in groups of zimmerer's own, and adopted ones stay in yours";
            self.note(server.config.path_to("placementGroup"), advice);
        }
        if let Some(cloud_init) = &server.cloud_init {
            let name = format!("{name}-user-data");
            spec["userDataSecretRef"] = json!({"namespace": self.namespace, "name": name, "key": SECRET_KEY});
            self.import.secrets.push(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"namespace": self.namespace, "name": name},
                "data": {SECRET_KEY: STANDARD.encode(cloud_init)},
            }));
        } else {
            self.note(
                &subject,
                "it has no cloudInit; set bootstrap or userData in its class, unless the image joins by itself",
            );
        }
        Ok(class)
    }
}

pub fn checked_class(manifest: &Value) -> Result<HCloudNodeClass, String> {
    let class: HCloudNodeClass = serde_json::from_value(manifest.clone()).map_err(|_| "its class is malformed")?;
    validate::class(&class.spec).map(|()| class)
}
