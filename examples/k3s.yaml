# Agents for a k3s cluster whose servers run with --disable-cloud-controller.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: k3s
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: ubuntu
    version: "24.04"
  # networkID: 1234567 # hcloud network list; leave it out if your nodes talk over public addresses
  # firewallIDs: [1234567]
  # sshKeyIDs: [1234567]
  bootstrap:
    k3s:
      # Your servers' release. With k3s: {} instead, each new server gets the one that they run at the time.
      version: v1.34.3+k3s1
  kubelet:
    kubeReserved: {cpu: 100m, memory: 300Mi}
    evictionHard: {memory.available: 200Mi}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: k3s
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: k3s
      requirements:
        # Left open, Arm servers are ordered whenever they are cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
