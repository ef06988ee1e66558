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
  # `zimmerer init` finds these for your cluster. Nodes that talk over a private network need the first.
  # networkSelectorTerms: [{name: my-network}]
  # firewallSelectorTerms: [{name: my-firewall}]
  # sshKeySelectorTerms: [{name: my-key}]
  bootstrap:
    k0sVersion: v1.34.3+k0s.0 # Use what `k0s version` prints on your controllers, or auto to follow the API server.
  kubelet:
    kubeReserved: {cpu: 100m, memory: 300Mi}
    evictionHard: {memory.available: 200Mi}
  scaleDown:
    # Hetzner bills every started hour, so an unneeded node stays as spare capacity until its hour is nearly over.
    usePaidHour: true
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
        # Without this requirement, you get Arm servers whenever they are the cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
