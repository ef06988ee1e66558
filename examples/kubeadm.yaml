# Workers for a kubeadm cluster.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: kubeadm
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: ubuntu
    version: "24.04"
  # networkID: 1234567 # hcloud network list; leave it out if your nodes talk over public addresses
  # firewallIDs: [1234567]
  # sshKeyIDs: [1234567]
  bootstrap:
    # Each new server gets the API server's version. To pin one: kubeadm: {version: v1.34.3}
    kubeadm: {}
  kubelet:
    kubeReserved: {cpu: 100m, memory: 300Mi}
    evictionHard: {memory.available: 200Mi}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: kubeadm
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: kubeadm
      requirements:
        # Left open, Arm servers are ordered whenever they are cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
