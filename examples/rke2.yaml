# Agents for an RKE2 cluster whose servers have disable-cloud-controller: true. Agents register on port 9345.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: rke2
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: ubuntu
    version: "24.04"
  # networkID: 1234567 # hcloud network list; leave it out if your nodes talk over public addresses
  # firewallIDs: [1234567]
  # sshKeyIDs: [1234567]
  bootstrap:
    rke2:
      # Your servers' release. With rke2: {} instead, each new server gets the one that they run at the time.
      version: v1.34.3+rke2r1
  kubelet:
    kubeReserved: {cpu: 100m, memory: 300Mi}
    evictionHard: {memory.available: 200Mi}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: rke2
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: rke2
      requirements:
        # Left open, Arm servers are ordered whenever they are cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
