//! Keys and certificates for one control plane. All are ECDSA, which costs next to nothing to generate.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use crate::process::Scratch;

/// Writes `ca.{crt,key}`, `serving.{crt,key}` and `service-account.{pub,key}`, and returns the CA certificate as DER.
pub(crate) fn generate(scratch: &Scratch) -> Result<Vec<u8>> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "sandbox-ca");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    scratch.write("ca.crt", authority.pem())?;
    scratch.write("ca.key", authority.key().serialize_pem())?;

    let mut serving = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    serving.distinguished_name.push(DnType::CommonName, "kube-apiserver");
    serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let serving_key = KeyPair::generate()?;
    scratch.write("serving.crt", serving.signed_by(&serving_key, &authority)?.pem())?;
    scratch.write("serving.key", serving_key.serialize_pem())?;

    let service_account_key = KeyPair::generate()?;
    scratch.write("service-account.pub", service_account_key.public_key_pem())?;
    scratch.write("service-account.key", service_account_key.serialize_pem())?;

    Ok(authority.der().to_vec())
}
