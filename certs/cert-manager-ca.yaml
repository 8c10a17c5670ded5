# A private CA for `certificates.mode: cert-manager`, under the issuer name that the chart expects.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: sparkyard-self-signed, namespace: sparkyard-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: sparkyard-ca, namespace: sparkyard-system}
spec:
  isCA: true
  commonName: Sparkyard CA
  secretName: sparkyard-ca
  duration: 87600h
  # cert-manager renews a CA with no overlap. With the same key, old and new accept the same certificates.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: sparkyard-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: sparkyard-ca, namespace: sparkyard-system}
spec:
  ca: {secretName: sparkyard-ca}
