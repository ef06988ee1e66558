//! Puts a join and the operator's parts into one multipart document for cloud-init.
//!
//! Everything that runs goes through `runcmd`, whose lists are appended in the order of the parts. That keeps the
//! order the same for scripts and for cloud-configs, and lets a failed script stop what follows. The scripts are fixed
//! text; every value reaches them quoted, through `join.env`.

use std::fmt::Write;

use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    Failure,
    control_plane::{self, ControlPlane},
    registration::{self, Registration},
    token::JoinToken,
    yaml::Yaml,
};
use crate::api::{hash::sha256, node_class::ClassSpec};

const FOLDER: &str = "/etc/karpenter-hetzner";
/// Without this, a later part's `runcmd` and `write_files` would replace the earlier ones.
const APPEND: &str = "list(append)+dict(no_replace,recurse_list)+str()";
const SHEBANG: &str = "#!/bin/bash\n";
const METADATA: &str = include_str!("scripts/metadata.sh");
const PRELUDE: &str = include_str!("scripts/prelude.sh");
const PRIVATE_ROUTE: &str = include_str!("scripts/private-route.sh");

/// One distribution's join, or the operator's own.
pub struct Join {
    pub step: BootStep,
    /// `JOIN_TOKEN`, in the form that this join takes.
    pub token: String,
    /// What else it needs in `join.env`.
    pub variables: Vec<(&'static str, String)>,
}

pub enum BootStep {
    Script(String),
    CloudConfig(String),
    /// A Jinja template or a boothook, which only cloud-init itself can run.
    Handled {
        content_type: &'static str,
        text: String,
    },
}

impl BootStep {
    pub fn generated(script: &str) -> Self {
        Self::Script([SHEBANG, METADATA, PRELUDE, script].concat())
    }

    /// Whether it is a script from a template, which cloud-init runs after all of `runcmd`.
    pub fn runs_last(&self) -> bool {
        matches!(self, Self::Handled { content_type: "jinja2", text } if text.lines().nth(1).is_some_and(|it| it.starts_with("#!")))
    }

    /// An operator's part, known by its first line as cloud-init would know it.
    pub fn parse(field: &str, text: &str) -> Result<Self, Failure> {
        let text = text.trim_start().to_owned();
        let invalid = |it| Failure::fault("PartInvalid", format!("{field}: {it}"));
        match text.lines().next().unwrap_or_default().trim_end() {
            line if line.starts_with("#!") => Ok(Self::Script(text)),
            "#cloud-config" => match Yaml::parse(&text).map_err(|it| invalid(format!("{it}; correct it")))?[..] {
                [] | [Yaml::Map(_)] => Ok(Self::CloudConfig(text)),
                _ => Err(invalid("a cloud-config is one YAML map; correct it".to_owned())),
            },
            "#cloud-boothook" => Ok(Self::Handled { content_type: "cloud-boothook", text }),
            "## template: jinja" => Ok(Self::Handled { content_type: "jinja2", text }),
            _ => Err(invalid(
                "its first line does not say what it is; begin with #!/bin/sh, #cloud-config, #cloud-boothook or \
                 ## template: jinja"
                    .to_owned(),
            )),
        }
    }
}

pub struct Document<'a> {
    pub class: &'a ClassSpec,
    pub control_plane: &'a ControlPlane,
    pub node: &'a Registration,
    pub token: &'a JoinToken,
    pub before: Option<BootStep>,
    pub join: Join,
    pub after: Option<BootStep>,
}

struct MimePart {
    filename: &'static str,
    content_type: &'static str,
    text: String,
}

impl Document<'_> {
    pub fn render(self) -> String {
        let mut parts = Vec::from_iter(private_route(self.class));
        let files =
            [file("join.env", "0600", &self.environment()), file("ca.crt", "0644", &self.control_plane.authority.pem)];
        parts.push(cloud_config("01-environment", json!({"write_files": files})));
        // A script that a template gives runs by its filename: digits sort before `runcmd`, and z after.
        let steps = [
            ("before-join", "10-before-join", self.before),
            ("join", "z10-join", Some(self.join.step)),
            ("after-join", "z20-after-join", self.after),
        ];
        parts.extend(steps.into_iter().filter_map(|(name, filename, step)| {
            Some(match step? {
                BootStep::Script(text) => {
                    let command = format!("{FOLDER}/{name} || exit");
                    cloud_config(filename, json!({"write_files": [file(name, "0700", &text)], "runcmd": [command]}))
                }
                BootStep::CloudConfig(text) => MimePart { filename, content_type: "cloud-config", text },
                BootStep::Handled { content_type, text } => MimePart { filename, content_type, text },
            })
        }));
        multipart(&parts)
    }

    fn environment(&self) -> String {
        let flags = registration::kubelet_flags(&self.class.kubelet);
        let flags: Vec<_> = flags.iter().map(|(name, value)| format!("--{name}={value}")).collect();
        let common = [
            ("JOIN_TOKEN", self.join.token.clone()),
            ("NODE_NAME", self.node.name.clone()),
            ("REGISTER_TAINTS", self.node.taint_list()),
            ("NODE_LABELS", self.node.label_list()),
            ("KUBELET_CLASS_ARGS", flags.join(" ")),
            ("BOOTSTRAP_TOKEN", self.token.expose()),
            ("API_SERVER_URL", control_plane::origin(&self.control_plane.url)),
            ("CA_CERT_HASHES", self.control_plane.authority.key_pins.join(",")),
            ("NETWORK_ID", self.class.network_id.map(|id| id.to_string()).unwrap_or_default()),
        ];
        common.iter().chain(&self.join.variables).map(|(name, value)| format!("{name}={}\n", quote(value))).collect()
    }
}

/// Leaves harmless values bare, for the parts that read `join.env` with `grep` and `cut`.
pub fn quote(value: &str) -> String {
    if value.chars().all(|c| c.is_ascii_alphanumeric() || "+,-./:=_".contains(c)) {
        value.to_owned()
    } else {
        format!("'{}'", value.replace('\'', r"'\''"))
    }
}

fn file(name: &str, permissions: &str, content: &str) -> Value {
    json!({"path": format!("{FOLDER}/{name}"), "permissions": permissions, "content": content})
}

fn cloud_config(filename: &'static str, content: Value) -> MimePart {
    MimePart {
        filename,
        content_type: "cloud-config",
        text: format!("#cloud-config\n{}", Yaml::from(content).render()),
    }
}

/// The route of a server without a public IPv4 address. It is a boothook, because
/// it runs at every boot, and before cloud-init installs any package.
fn private_route(class: &ClassSpec) -> Option<MimePart> {
    if class.enable_public_ipv4 {
        return None;
    }
    let network = class.network_id?;
    let text = [SHEBANG, &format!("NETWORK_ID={network}\n"), METADATA, PRIVATE_ROUTE].concat();
    Some(MimePart { filename: "00-private-route", content_type: "cloud-boothook", text })
}

fn multipart(parts: &[MimePart]) -> String {
    // No text can contain its own digest.
    let boundary = &sha256(parts.iter().map(|part| part.text.as_str()).collect::<String>())[..32];
    let mut out = format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n");
    for MimePart { filename, content_type, text } in parts {
        // cloud-init garbles anything but ASCII in a part that is not encoded.
        let (encoding, body) =
            if text.is_ascii() { ("7bit", text.clone()) } else { ("base64", BASE64_STANDARD.encode(text)) };
        let _ = write!(
            out,
            "\n--{boundary}\nContent-Type: text/{content_type}; charset=\"utf-8\"\n\
             Content-Transfer-Encoding: {encoding}\nContent-Disposition: attachment; filename=\"{filename}\"\n\
             Merge-Type: {APPEND}\n\n{body}"
        );
    }
    format!("{out}\n--{boundary}--\n")
}
