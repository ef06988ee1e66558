---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: hcloudnodeclasses.karpenter.hetzner.cloud
spec:
  group: karpenter.hetzner.cloud
  names:
    categories:
    - karpenter
    kind: HCloudNodeClass
    plural: hcloudnodeclasses
    shortNames:
    - hcnc
    singular: hcloudnodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.imageSelector.family
      name: Image
      type: string
    - jsonPath: .spec.locations
      name: Locations
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: An HCloudNodeClass says how the Hetzner servers of a NodePool are built.
        properties:
          spec:
            description: How servers are built. Each field says whether editing it replaces nodes.
            properties:
              bootstrap:
                description: >-
                  How servers join the cluster, each with a token of its own. Editing it replaces
                  every node.
                properties:
                  afterJoin:
                    description: A script or a cloud-config that runs once the join has succeeded.
                    properties:
                      inline:
                        description: "The document itself. Editing it replaces every node. Put secrets in secretRef instead: every NodeClaim carries a hash of this text, against which a guess can be checked."
                        type: string
                      secretRef:
                        description: >-
                          The Secret that holds the document. Editing the reference replaces every node;
                          editing the Secret replaces none, as its content is never hashed.
                        properties:
                          key:
                            description: The key in the Secret's data.
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            minLength: 1
                            type: string
                          namespace:
                            description: The Secret's namespace.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        - namespace
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set either inline or secretRef
                      rule: has(self.inline) != has(self.secretRef)
                  beforeJoin:
                    description: >-
                      A script or a cloud-config that runs before the join. If a script fails, the
                      server does not join.
                    properties:
                      inline:
                        description: "The document itself. Editing it replaces every node. Put secrets in secretRef instead: every NodeClaim carries a hash of this text, against which a guess can be checked."
                        type: string
                      secretRef:
                        description: >-
                          The Secret that holds the document. Editing the reference replaces every node;
                          editing the Secret replaces none, as its content is never hashed.
                        properties:
                          key:
                            description: The key in the Secret's data.
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            minLength: 1
                            type: string
                          namespace:
                            description: The Secret's namespace.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        - namespace
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set either inline or secretRef
                      rule: has(self.inline) != has(self.secretRef)
                  join:
                    description: "Your own join: a script or a cloud-config, which finds its token in /etc/karpenter-hetzner/join.env."
                    properties:
                      inline:
                        description: "The document itself. Editing it replaces every node. Put secrets in secretRef instead: every NodeClaim carries a hash of this text, against which a guess can be checked."
                        type: string
                      secretRef:
                        description: >-
                          The Secret that holds the document. Editing the reference replaces every node;
                          editing the Secret replaces none, as its content is never hashed.
                        properties:
                          key:
                            description: The key in the Secret's data.
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            minLength: 1
                            type: string
                          namespace:
                            description: The Secret's namespace.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        - namespace
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set either inline or secretRef
                      rule: has(self.inline) != has(self.secretRef)
                  k0sVersion:
                    description: >-
                      Installs and starts a k0s worker of this release, such as v1.34.1+k0s.0. auto
                      means the API server's at the time of the launch.
                    maxLength: 63
                    pattern: ^(auto|v1\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?\+[0-9a-z.]+)$
                    type: string
                  k3s:
                    description: Installs and starts a k3s agent.
                    properties:
                      server:
                        description: >-
                          The URL that agents register at. Unset means the API server's, for RKE2 with
                          port 9345.
                        maxLength: 300
                        pattern: ^https://[^\s]+$
                        type: string
                      version:
                        description: >-
                          The release to install, such as v1.34.3+k3s1 or v1.34.3+rke2r1. Unset means the
                          API server's at the time of the launch.
                        maxLength: 63
                        pattern: ^v1\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?\+[0-9a-z.]+$
                        type: string
                    type: object
                    x-kubernetes-map-type: atomic
                  kubeadm:
                    description: >-
                      Installs containerd, the kubelet and kubeadm on Ubuntu or Debian, and runs
                      kubeadm join.
                    properties:
                      version:
                        description: >-
                          The Kubernetes version to install, such as v1.34.3. Unset means the API
                          server's at the time of the launch.
                        maxLength: 63
                        pattern: ^v?1\.[0-9]+\.[0-9]+$
                        type: string
                    type: object
                    x-kubernetes-map-type: atomic
                  rke2:
                    description: Installs and starts an RKE2 agent.
                    properties:
                      server:
                        description: >-
                          The URL that agents register at. Unset means the API server's, for RKE2 with
                          port 9345.
                        maxLength: 300
                        pattern: ^https://[^\s]+$
                        type: string
                      version:
                        description: >-
                          The release to install, such as v1.34.3+k3s1 or v1.34.3+rke2r1. Unset means the
                          API server's at the time of the launch.
                        maxLength: 63
                        pattern: ^v1\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?\+[0-9a-z.]+$
                        type: string
                    type: object
                    x-kubernetes-map-type: atomic
                  talos:
                    description: >-
                      Your Talos worker configuration. Each server gets it patched with its own
                      token, labels and taints.
                    properties:
                      inline:
                        description: "The document itself. Editing it replaces every node. Put secrets in secretRef instead: every NodeClaim carries a hash of this text, against which a guess can be checked."
                        type: string
                      secretRef:
                        description: >-
                          The Secret that holds the document. Editing the reference replaces every node;
                          editing the Secret replaces none, as its content is never hashed.
                        properties:
                          key:
                            description: The key in the Secret's data.
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            minLength: 1
                            type: string
                          namespace:
                            description: The Secret's namespace.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        - namespace
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set either inline or secretRef
                      rule: has(self.inline) != has(self.secretRef)
                type: object
                x-kubernetes-validations:
                - message: set exactly one of kubeadm, k3s, rke2, k0sVersion, talos and join
                  rule: "[has(self.kubeadm), has(self.k3s), has(self.rke2), has(self.k0sVersion), has(self.talos), has(self.join)].exists_one(given, given)"
                - message: "Talos runs no scripts: remove beforeJoin and afterJoin"
                  rule: "!has(self.talos) || !(has(self.beforeJoin) || has(self.afterJoin))"
              enablePublicIPv4:
                default: true
                description: >-
                  Gives servers a public IPv4 address, which is billed. Editing it replaces every
                  node.
                type: boolean
              enablePublicIPv6:
                default: true
                description: Gives servers a public IPv6 network. Editing it replaces every node.
                type: boolean
              firewallIDs:
                description: >-
                  Firewalls for every server. Nodes that lack one are replaced; extra firewalls
                  are tolerated.
                items:
                  format: int64
                  type: integer
                maxItems: 5
                type: array
              firewallSelectorTerms:
                description: >-
                  Selects firewalls by ID, name or labels, in place of firewallIDs. Each term
                  must match.
                items:
                  properties:
                    id:
                      description: The Hetzner ID.
                      format: int64
                      minimum: 1
                      type: integer
                    labels:
                      additionalProperties:
                        type: string
                      description: Hetzner labels that must all be there. The value * matches any.
                      maxProperties: 20
                      minProperties: 1
                      type: object
                    name:
                      description: The whole name.
                      maxLength: 255
                      minLength: 1
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of id, name and labels
                    rule: "[has(self.id), has(self.name), has(self.labels)].exists_one(given, given)"
                maxItems: 30
                minItems: 1
                type: array
              imageSelector:
                description: The image to boot. Editing it replaces every node.
                properties:
                  family:
                    description: >-
                      ubuntu and debian are Hetzner's images; talos and snapshot are your own
                      snapshots, as is any family with a selector. Without a selector, a talos snapshot must
                      have "talos" in its description.
                    enum:
                    - ubuntu
                    - debian
                    - talos
                    - snapshot
                    type: string
                  ids:
                    description: >-
                      Exact image IDs, at most one per architecture. They take precedence over
                      version and selector.
                    items:
                      format: int64
                      type: integer
                    maxItems: 8
                    type: array
                  selector:
                    additionalProperties:
                      type: string
                    description: Labels that the snapshot must carry. The newest match per architecture is used.
                    type: object
                  version:
                    description: >-
                      The release, such as "24.04" or "13". For snapshots, text that the description
                      contains. Unset means the newest.
                    type: string
                required:
                - family
                type: object
                x-kubernetes-validations:
                - message: family snapshot needs selector or ids
                  rule: self.family != 'snapshot' || has(self.selector) || has(self.ids)
              kubelet:
                description: >-
                  What the kubelet holds back from pods. It predicts what fits on a server, and
                  the generated joins apply it. Editing it replaces nothing.
                properties:
                  evictionHard:
                    additionalProperties:
                      type: string
                    description: >-
                      Hard eviction thresholds, as quantities or percentages. memory.available
                      defaults to 100Mi and nodefs.available to 10%.
                    type: object
                  kubeReserved:
                    additionalProperties:
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                      x-kubernetes-int-or-string: true
                    description: Reserved for the kubelet and the container runtime, with the same keys.
                    type: object
                  maxPods:
                    description: The most pods on a node. Unset means 110.
                    format: int32
                    minimum: 1
                    type: integer
                  systemReserved:
                    additionalProperties:
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                      x-kubernetes-int-or-string: true
                    description: "Reserved for the operating system: cpu, memory, ephemeral-storage and pid."
                    type: object
                type: object
              labels:
                additionalProperties:
                  type: string
                description: >-
                  Hetzner labels for every server. Nodes that lack one are replaced; extra labels
                  are tolerated.
                type: object
              locations:
                description: >-
                  The locations that servers may be in, such as fsn1. Removing one replaces the
                  nodes there.
                items:
                  type: string
                maxItems: 32
                minItems: 1
                type: array
              networkID:
                description: The private network to attach servers to. Nodes that are not in it are replaced.
                format: int64
                minimum: 1
                type: integer
              networkSelectorTerms:
                description: Selects the one network by ID, name or labels, in place of networkID.
                items:
                  properties:
                    id:
                      description: The Hetzner ID.
                      format: int64
                      minimum: 1
                      type: integer
                    labels:
                      additionalProperties:
                        type: string
                      description: Hetzner labels that must all be there. The value * matches any.
                      maxProperties: 20
                      minProperties: 1
                      type: object
                    name:
                      description: The whole name.
                      maxLength: 255
                      minLength: 1
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of id, name and labels
                    rule: "[has(self.id), has(self.name), has(self.labels)].exists_one(given, given)"
                maxItems: 30
                minItems: 1
                type: array
              placementGroupStrategy:
                default: spread
                description: >-
                  spread puts a pool's servers on different hosts, ten to a placement group.
                  Editing it replaces every node.
                enum:
                - spread
                - none
                type: string
              repair:
                description: What happens to nodes that fail. Editing it replaces nothing.
                properties:
                  after:
                    default: 10m
                    description: How long a node may stay NotReady before it is replaced, or Never.
                    pattern: ^(([0-9]+[smh])+|Never)$
                    type: string
                  keepFailedServer:
                    default: false
                    description: >-
                      Keeps one server per pool that failed to join, for inspection. It is billed
                      until you delete its NodeClaim.
                    type: boolean
                type: object
              revision:
                description: Free text. Change it to replace every node on purpose.
                maxLength: 253
                type: string
              rollout:
                description: >-
                  How nodes that no longer match are replaced. Only turning on followImage can
                  itself replace any.
                properties:
                  followImage:
                    default: false
                    description: Replaces nodes when imageSelector resolves to a newer image than theirs.
                    type: boolean
                  inPlace:
                    default: false
                    description: Adds missing labels and firewalls to running servers instead of replacing them.
                    type: boolean
                  paused:
                    default: false
                    description: "Holds the rollout: drift is still reported, and no further node is replaced for it."
                    type: boolean
                  whenNoCapacity:
                    default: Wait
                    description: >-
                      With no room for a replacement, Wait keeps the old node. DeleteFirst removes
                      one node at a time, where that gives the room back; its pods are down until the new
                      node is ready.
                    enum:
                    - Wait
                    - DeleteFirst
                    type: string
                type: object
              scaleDown:
                description: When nodes are removed to save money. Editing it replaces nothing.
                properties:
                  minSavingsPercent:
                    default: 5
                    description: >-
                      Nodes are replaced with cheaper ones only if that saves this share of their
                      price.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  usePaidHour:
                    description: >-
                      Hetzner bills every started hour. true keeps an empty or underused node, as
                      free spare capacity, until shortly before its paid hour ends. false removes it at
                      once. If unset, a pool does the latter until it has paid twice for the same hour.
                    type: boolean
                type: object
              sshKeyIDs:
                description: SSH keys for root. Editing the set replaces every node.
                items:
                  format: int64
                  type: integer
                maxItems: 50
                type: array
              sshKeySelectorTerms:
                description: >-
                  Selects SSH keys by ID, name or labels, in place of sshKeyIDs. Each term must
                  match. Every node is replaced when the terms come to select other keys.
                items:
                  properties:
                    id:
                      description: The Hetzner ID.
                      format: int64
                      minimum: 1
                      type: integer
                    labels:
                      additionalProperties:
                        type: string
                      description: Hetzner labels that must all be there. The value * matches any.
                      maxProperties: 20
                      minProperties: 1
                      type: object
                    name:
                      description: The whole name.
                      maxLength: 255
                      minLength: 1
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of id, name and labels
                    rule: "[has(self.id), has(self.name), has(self.labels)].exists_one(given, given)"
                maxItems: 30
                minItems: 1
                type: array
              subnet:
                description: >-
                  The range of the network's subnet to take addresses from, such as 10.0.1.0/24.
                  Nodes outside it are replaced.
                pattern: ^([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}$
                type: string
              userData:
                description: "Your own user data, in place of bootstrap. It is passed on untouched, and compressed if it is over 32 KiB. Editing it replaces every node. Put secrets in userDataSecretRef instead: every NodeClaim carries a hash of this text, against which a guess can be checked."
                type: string
              userDataSecretRef:
                description: >-
                  Takes the user data from a Secret, in place of userData. Editing the reference
                  replaces every node; editing the Secret replaces none, as its content is never
                  hashed.
                properties:
                  key:
                    description: The key in the Secret's data.
                    minLength: 1
                    type: string
                  name:
                    description: The Secret's name.
                    minLength: 1
                    type: string
                  namespace:
                    description: The Secret's namespace.
                    minLength: 1
                    type: string
                required:
                - key
                - name
                - namespace
                type: object
            required:
            - imageSelector
            - locations
            type: object
            x-kubernetes-validations:
            - message: "a server needs an address: set networkID, networkSelectorTerms, enablePublicIPv4 or enablePublicIPv6"
              rule: >-
                has(self.networkID) || has(self.networkSelectorTerms) || self.enablePublicIPv4
                || self.enablePublicIPv6
            - message: subnet needs networkID or networkSelectorTerms
              rule: has(self.networkID) || has(self.networkSelectorTerms) || !has(self.subnet)
            - message: set either networkID or networkSelectorTerms
              rule: "!has(self.networkID) || !has(self.networkSelectorTerms)"
            - message: set either firewallIDs or firewallSelectorTerms
              rule: "!has(self.firewallIDs) || size(self.firewallIDs) == 0 || !has(self.firewallSelectorTerms)"
            - message: set either sshKeyIDs or sshKeySelectorTerms
              rule: "!has(self.sshKeyIDs) || size(self.sshKeyIDs) == 0 || !has(self.sshKeySelectorTerms)"
            - message: "bootstrap makes the user data: remove userData and userDataSecretRef, or move them to beforeJoin"
              rule: "!has(self.bootstrap) || !(has(self.userDataSecretRef) || has(self.userData) && self.userData != '')"
          status:
            default:
              observedGeneration: -1
            description: What the class resolves to, and whether servers can be built from it.
            properties:
              conditions:
                description: Ready sums up the others, and its message names the field at fault.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              firewalls:
                description: What firewallSelectorTerms select.
                items:
                  properties:
                    id:
                      description: The Hetzner ID.
                      format: int64
                      type: integer
                    name:
                      description: The name at Hetzner.
                      type: string
                  required:
                  - id
                  - name
                  type: object
                type: array
              learned:
                description: >-
                  What registered Nodes of this class reported. It corrects the predictions for
                  new ones.
                properties:
                  serverTypes:
                    additionalProperties:
                      properties:
                        allocatable:
                          additionalProperties:
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                            x-kubernetes-int-or-string: true
                          description: The allocatable resources that the Node reported.
                          type: object
                        capacity:
                          additionalProperties:
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                            x-kubernetes-int-or-string: true
                          description: The capacity that the Node reported.
                          type: object
                      required:
                      - allocatable
                      - capacity
                      type: object
                    description: Node sizes by server type.
                    type: object
                  sizing:
                    description: >-
                      Identifies the spec that the sizes were seen under. They are forgotten when it
                      changes.
                    type: string
                  zoneStyle:
                    description: Whether Nodes get zone labels like fsn1-dc14 or like fsn1.
                    enum:
                    - Datacenter
                    - Location
                    - null
                    type: string
                type: object
              networkGateway:
                description: >-
                  The gateway of the private network, through which a Talos server without a
                  public address is routed.
                type: string
              networks:
                description: What networkSelectorTerms select.
                items:
                  properties:
                    id:
                      description: The Hetzner ID.
                      format: int64
                      type: integer
                    name:
                      description: The name at Hetzner.
                      type: string
                  required:
                  - id
                  - name
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              resolvedImages:
                description: The image per architecture. An architecture without one is not offered.
                items:
                  properties:
                    architecture:
                      description: x86 or arm.
                      type: string
                    created:
                      description: When Hetzner created the image.
                      format: date-time
                      type: string
                    diskGB:
                      default: 0
                      description: Server types with a smaller disk are not offered.
                      format: int64
                      type: integer
                    imageID:
                      description: The Hetzner ID of the image.
                      format: int64
                      type: integer
                  required:
                  - architecture
                  - imageID
                  type: object
                type: array
              resolvedTerms:
                additionalProperties:
                  type: string
                description: A digest of the terms that each of those lists is the result of.
                type: object
              sshKeys:
                description: What sshKeySelectorTerms select.
                items:
                  properties:
                    id:
                      description: The Hetzner ID.
                      format: int64
                      type: integer
                    name:
                      description: The name at Hetzner.
                      type: string
                  required:
                  - id
                  - name
                  type: object
                type: array
            type: object
        required:
        - spec
        title: HCloudNodeClass
        type: object
    served: true
    storage: true
    subresources:
      status: {}
