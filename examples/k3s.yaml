# Agents for a k3s cluster. Its control plane must run with --disable-cloud-controller.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: k3s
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
    k3s:
      # Use your control plane's version. With `k3s: {}`, each new node gets the API server's current version.
      version: v1.34.3+k3s1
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
  name: k3s
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: k3s
      requirements:
        # Without this requirement, you get Arm servers whenever they are the cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
