# Workers for a Talos cluster. They need a snapshot with "talos" in its description, and your worker configuration:
#
#   kubectl -n kube-system create secret generic talos-worker --from-file=worker.yaml
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: talos
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: talos
  # `zimmerer init` finds these for your cluster. Nodes that talk over a private network need the first.
  # networkSelectorTerms: [{name: my-network}]
  # firewallSelectorTerms: [{name: my-firewall}]
  bootstrap:
    talos:
      secretRef: {namespace: kube-system, name: talos-worker, key: worker.yaml}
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
  name: talos
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: talos
      requirements:
        # Without this requirement, you get Arm servers whenever they are the cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
