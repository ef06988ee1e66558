# Workers for a k0s cluster.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: k0s
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: debian
    version: "13"
  # networkID: 1234567 # hcloud network list; leave it out if your nodes talk over public addresses
  # firewallIDs: [1234567]
  # sshKeyIDs: [1234567]
  bootstrap:
    k0sVersion: v1.34.1+k0s.0 # what k0s version prints on your controllers
  kubelet:
    kubeReserved: {cpu: 100m, memory: 300Mi}
    evictionHard: {memory.available: 200Mi}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: k0s
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: k0s
      requirements:
        # Left open, Arm servers are ordered whenever they are cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
