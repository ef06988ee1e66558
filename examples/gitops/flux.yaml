# The pools come second, as they need the CRDs. Flux then waits until each class and pool is Ready.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: zimmerer, namespace: flux-system}
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./zimmerer
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: pools, namespace: flux-system}
spec:
  dependsOn: [{name: zimmerer}]
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./pools
  prune: true
  wait: true
