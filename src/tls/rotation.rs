//! Sparkyard's own certificates. Each has a CA of its own, whose key is thrown away after signing
//! it, so a rotation replaces both and a stolen Secret cannot sign anything.
//!
//! A rotation has three steps, an overlap apart: trust the next CA, serve the next certificate,
//! stop trusting the old CA. At every moment each side accepts what any other may be using.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::ServerName;

use super::crypto::TlsError;
use super::material::Material;
use crate::policy::names::short_hash;

/// A certificate is valid from this long before it was made, since clocks differ between machines.
const BACKDATED: Duration = Duration::from_hours(1);
const LONGEST_OVERLAP: Duration = Duration::from_mins(10);

/// What the shared Secret holds.
#[derive(Clone, Default, PartialEq)]
pub struct Store {
    /// Its `authorities` is only its own CA.
    current: Material,
    next: Option<Material>,
    /// The CA before the current one, while it is still trusted.
    previous: Option<String>,
}

pub struct Rotation {
    pub names: Vec<ServerName<'static>>,
    pub lifetime: Duration,
}

impl Store {
    pub fn read(mut entry: impl FnMut(&str) -> Option<String>) -> Self {
        let mut material = |prefix: &str| {
            let [certificate, key, authorities] =
                ["tls.crt", "tls.key", "issuer.crt"].map(|name| entry(&format!("{prefix}{name}")));
            Some(Material { certificate: certificate?, key: key?, authorities: authorities? })
        };
        Self {
            current: material("").unwrap_or_default(),
            next: material("next-"),
            previous: entry("previous-issuer.crt"),
        }
    }

    pub fn entries(&self) -> BTreeMap<String, String> {
        let mut entries = BTreeMap::from([("ca.crt".to_owned(), self.material().authorities)]);
        for (prefix, material) in [("", Some(&self.current)), ("next-", self.next.as_ref())] {
            let parts = material.into_iter().flat_map(|own| {
                [("tls.crt", &own.certificate), ("tls.key", &own.key), ("issuer.crt", &own.authorities)]
            });
            entries.extend(parts.map(|(name, text)| (format!("{prefix}{name}"), text.clone())));
        }
        entries.extend(self.previous.clone().map(|text| ("previous-issuer.crt".to_owned(), text)));
        entries
    }

    /// The certificate to serve, with every CA that is trusted now.
    pub fn material(&self) -> Material {
        let others = self.next.iter().map(|next| &next.authorities).chain(&self.previous);
        Material {
            authorities: others.fold(self.current.authorities.clone(), |all, other| all + other),
            ..self.current.clone()
        }
    }
}

impl Rotation {
    pub fn overlap(&self) -> Duration {
        (self.lifetime / 10).min(LONGEST_OVERLAP)
    }

    fn serves(&self, material: &Material, at: SystemTime) -> bool {
        material.verify(&self.names, at).is_ok()
            && self.names.first().is_some_and(|name| material.configs(name).is_ok())
    }

    /// The store after the step that is due, if any. `is_settled` says that the API server has had
    /// the store's CAs for a whole overlap; `is_forced` starts a rotation before its time.
    pub fn step(
        &self,
        store: &Store,
        is_settled: bool,
        is_forced: bool,
        now: SystemTime,
    ) -> Result<Option<Store>, TlsError> {
        let next = store.next.clone().filter(|next| self.serves(next, now));
        let is_due = is_forced || !self.serves(&store.current, now + self.lifetime / 3);
        Ok(Some(match next {
            // The current certificate is unusable, so it is replaced at once, with no overlap.
            _ if !self.serves(&store.current, now) => {
                Store { current: next.map_or_else(|| self.issue(now), Ok)?, next: None, previous: None }
            }
            Some(next) if is_settled => {
                Store { current: next, next: None, previous: Some(store.current.authorities.clone()) }
            }
            None if is_due => Store { next: Some(self.issue(now)?), ..store.clone() },
            None if is_settled && store.previous.is_some() => Store { previous: None, ..store.clone() },
            _ => return Ok(None),
        }))
    }

    fn issue(&self, now: SystemTime) -> Result<Material, TlsError> {
        let (ca_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
        let mut ca = CertificateParams::default();
        let mut own = CertificateParams::new(
            self.names.iter().map(|name| name.to_str().into_owned()).collect::<Vec<_>>(),
        )?;
        // Two CAs are trusted at a time, so each needs a name of its own.
        let ca_name = format!("Sparkyard CA {}", short_hash(&ca_key.public_key_pem(), 6));
        for (params, name) in [(&mut ca, ca_name), (&mut own, "Sparkyard".to_owned())] {
            params.distinguished_name.push(DnType::CommonName, name);
            (params.not_before, params.not_after) = ((now - BACKDATED).into(), (now + self.lifetime).into());
        }
        (ca.is_ca, ca.key_usages) =
            (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
        own.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        own.use_authority_key_identifier_extension = true;
        let authorities = ca.self_signed(&ca_key)?.pem();
        Ok(Material {
            certificate: own.signed_by(&key, &Issuer::new(ca, ca_key))?.pem(),
            key: key.serialize_pem(),
            authorities,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn rotation(name: &'static str) -> Rotation {
        Rotation { names: vec![name.try_into().unwrap()], lifetime: 30 * DAY }
    }

    #[test]
    fn over_many_lifetimes_a_replica_one_step_behind_is_always_accepted() {
        let (rotation, mut now) = (rotation("sparkyard.x.svc"), SystemTime::UNIX_EPOCH + 20_000 * DAY);
        let mut store = rotation.step(&Store::default(), false, false, now).unwrap().unwrap();
        let mut served = std::collections::HashSet::new();
        for _ in 0..100 {
            now += DAY;
            let behind = store.material();
            let entries = rotation.step(&store, true, false, now).unwrap().unwrap_or(store).entries();
            store = Store::read(|name| entries.get(name).cloned());
            for (server, client) in [(&behind, &store.material()), (&store.material(), &behind)] {
                Material { authorities: client.authorities.clone(), ..server.clone() }
                    .verify(&rotation.names, now)
                    .unwrap();
            }
            served.insert(store.current.authorities.clone());
        }
        assert_eq!((served.len(), store.material().authorities.matches("BEGIN").count()), (5, 1));
    }

    #[test]
    fn the_next_certificate_waits_until_its_ca_is_published() {
        let (rotation, now) = (rotation("a.svc"), SystemTime::UNIX_EPOCH + 20_000 * DAY);
        let first = rotation.step(&Store::default(), false, false, now).unwrap().unwrap();
        let staged = rotation.step(&first, false, true, now).unwrap().unwrap();
        assert!(
            staged.current == first.current
                && rotation.step(&staged, false, false, now + DAY).unwrap().is_none()
        );
    }

    #[test]
    fn a_certificate_that_is_expired_damaged_or_for_another_name_is_replaced_at_once() {
        let now = SystemTime::UNIX_EPOCH + 20_000 * DAY;
        let good = rotation("a.svc").step(&Store::default(), false, false, now).unwrap().unwrap();
        let damaged =
            Store { current: Material { key: "x".to_owned(), ..good.current.clone() }, ..Store::default() };
        for (name, store, at) in
            [("a.svc", &good, now + 31 * DAY), ("a.svc", &damaged, now), ("b.svc", &good, now)]
        {
            let mended = rotation(name).step(store, false, false, at).unwrap().unwrap();
            assert!(rotation(name).serves(&mended.material(), at), "{name}");
        }
    }
}
