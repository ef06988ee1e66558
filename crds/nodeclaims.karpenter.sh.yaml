---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: nodeclaims.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeClaim
    plural: nodeclaims
    singular: nodeclaim
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type
      name: Type
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/capacity-type
      name: Capacity
      type: string
    - jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
      name: Zone
      type: string
    - jsonPath: .status.nodeName
      name: Node
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.imageID
      name: ImageID
      priority: 1
      type: string
    - jsonPath: .status.providerID
      name: ID
      priority: 1
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/nodepool
      name: NodePool
      priority: 1
      type: string
    - jsonPath: .spec.nodeClassRef.name
      name: NodeClass
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drifted")].status
      name: Drifted
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A NodeClaim is one Hetzner server and its Node. Deleting it drains the Node and
          deletes the server.
        properties:
          spec:
            description: The node that is asked for.
            properties:
              expireAfter:
                default: 720h
                description: The age at which the node is replaced, such as 720h, or Never.
                pattern: ^(([0-9]+[smh])+|Never)$
                type: string
              nodeClassRef:
                description: The HCloudNodeClass that says how servers are built.
                properties:
                  group:
                    description: >-
                      karpenter.hetzner.cloud. Objects that name another group are left to their own
                      provider.
                    pattern: ^[^/]+$
                    type: string
                  kind:
                    description: HCloudNodeClass.
                    minLength: 1
                    type: string
                  name:
                    description: The name of the class.
                    minLength: 1
                    type: string
                required:
                - group
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - message: nodeClassRef.group is immutable
                  rule: self.group == oldSelf.group
                - message: nodeClassRef.kind is immutable
                  rule: self.kind == oldSelf.kind
              requirements:
                description: >-
                  Conditions on the node's labels, all of which must hold. An empty list allows
                  every server type.
                items:
                  description: A condition on a node label.
                  properties:
                    key:
                      description: >-
                        The label, such as node.kubernetes.io/instance-type or
                        karpenter.hetzner.cloud/server-family.
                      maxLength: 316
                      pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: kubernetes.io/hostname cannot be required
                        rule: self != 'kubernetes.io/hostname'
                      - message: the domain karpenter.sh is reserved, except for karpenter.sh/capacity-type
                        rule: "!self.contains('karpenter.sh/') || self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']"
                    minValues:
                      description: A NodeClaim must be able to choose among at least this many values of the label.
                      format: int32
                      maximum: 50
                      minimum: 1
                      type: integer
                    operator:
                      description: How the label relates to the values.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                      type: string
                    values:
                      description: The values to compare the label with.
                      items:
                        maxLength: 63
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                  x-kubernetes-validations:
                  - message: operator In needs at least one value
                    rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                  - message: operators Gt, Lt, Gte and Lte need exactly one whole number
                    rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                  - message: minValues cannot exceed the number of values
                    rule: >-
                      self.operator != 'In' || !has(self.minValues) || !has(self.values) ||
                      size(self.values) >= self.minValues
                maxItems: 100
                type: array
              resources:
                description: What the node must have room for.
                properties:
                  requests:
                    additionalProperties:
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                      x-kubernetes-int-or-string: true
                    description: The requests of the pods that the node was launched for, DaemonSets included.
                    type: object
                type: object
              startupTaints:
                description: >-
                  Taints that a DaemonSet removes once the node is set up. Pods need not tolerate
                  them.
                items:
                  description: Keeps pods that do not tolerate it off a node.
                  properties:
                    effect:
                      description: What happens to pods that do not tolerate the taint.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The key that a toleration names.
                      maxLength: 316
                      minLength: 1
                      pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      description: When a NoExecute taint was added. Kubernetes sets it.
                      type: string
                    value:
                      description: The value that a toleration names.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              taints:
                description: Taints that the node keeps.
                items:
                  description: Keeps pods that do not tolerate it off a node.
                  properties:
                    effect:
                      description: What happens to pods that do not tolerate the taint.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The key that a toleration names.
                      maxLength: 316
                      minLength: 1
                      pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      description: When a NoExecute taint was added. Kubernetes sets it.
                      type: string
                    value:
                      description: The value that a toleration names.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              terminationGracePeriod:
                description: >-
                  The longest that a drain may take. After it, pods are deleted whatever protects
                  them. Unset means no limit.
                pattern: ^([0-9]+[smh])+$
                type: string
            required:
            - nodeClassRef
            - requirements
            type: object
            x-kubernetes-validations:
            - message: a NodeClaim's spec is immutable; edit its NodePool instead
              rule: self == oldSelf
          status:
            description: What has become of the NodeClaim.
            properties:
              allocatable:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                  x-kubernetes-int-or-string: true
                description: The part of the capacity that pods can use.
                type: object
              capacity:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                  x-kubernetes-int-or-string: true
                description: "The node's resources: predicted at first, then as the Node reports them."
                type: object
              conditions:
                description: >-
                  Launched, Registered and Initialized make up Ready. Drifted names the fields
                  that no longer match.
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
              imageID:
                description: The ID of the image that the server was built from.
                type: string
              lastPodEventTime:
                description: When a pod last came to or left the node. consolidateAfter counts from here.
                format: date-time
                type: string
              nodeName:
                description: The name of the Node, once it has registered.
                type: string
              providerID:
                description: hcloud:// and the ID of the server.
                type: string
            type: object
        required:
        - spec
        title: NodeClaim
        type: object
    served: true
    storage: true
    subresources:
      status: {}
