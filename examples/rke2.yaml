# Agents for an RKE2 cluster. Its control plane must set `disable-cloud-controller: true`. Agents register on port 9345.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: rke2
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: ubuntu
    version: "24.04"
  # `zimmerer init` finds these for your cluster. Nodes that talk over a private network need the first.
  # networkSelectorTerms: [{name: my-network}]
  # firewallSelectorTerms: [{name: my-firewall}]
  # sshKeySelectorTerms: [{name: my-key}]
  bootstrap:
    rke2:
      # Use your control plane's version. With `rke2: {}`, each new node gets the API server's current version.
      version: v1.34.3+rke2r1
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
  name: rke2
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: rke2
      requirements:
        # Without this requirement, you get Arm servers whenever they are the cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
