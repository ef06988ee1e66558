# A class with your own user data, and its pool. For a generated join, take the example of your distribution instead.
apiVersion: v1
kind: Secret
metadata:
  name: worker-user-data
  namespace: kube-system
stringData:
  # The kubelet must register under the server's name, with --cloud-provider=external, and should carry the taint
  # karpenter.sh/unregistered:NoExecute, so that no pod lands on it before it has its pool's labels and taints.
  cloud-init: |
    #cloud-config
    runcmd:
      - echo "install a kubelet and join the cluster here"
---
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: default
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: ubuntu
    version: "24.04"
  # networkID: 1234567
  # firewallIDs: [1234567]
  # sshKeyIDs: [1234567]
  userDataSecretRef:
    namespace: kube-system
    name: worker-user-data
    key: cloud-init
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: default
      requirements:
        # Left open, Arm servers are ordered whenever they are cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
