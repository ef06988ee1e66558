---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    karpenter.hetzner.cloud/installed-by: zimmerer
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: capacitybuffers.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  names:
    kind: CapacityBuffer
    plural: capacitybuffers
    shortNames:
    - cb
    singular: capacitybuffer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Provisioning")].reason
      name: Room
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.provisioningStrategy
      name: Strategy
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A CapacityBuffer keeps room for pods that do not exist yet.
        properties:
          spec:
            description: What the spare room is for, and how much of it to keep.
            properties:
              limits:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most that those pods may request together. By itself, it asks for as many
                  as fit.
                type: object
              percentage:
                description: >-
                  How many pods to keep room for, in percent of the workload's replicas, rounded
                  up.
                format: int32
                minimum: 0
                type: integer
              podTemplateRef:
                description: A PodTemplate in the same namespace, whose pods the room is for.
                properties:
                  name:
                    description: The name of the PodTemplate.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              provisioningStrategy:
                default: buffer.x-k8s.io/active-capacity
                description: >-
                  zimmerer serves buffer.x-k8s.io/active-capacity, and leaves any other strategy
                  alone.
                type: string
              replicas:
                description: How many pods to keep room for. With percentage too, the larger number counts.
                format: int32
                minimum: 0
                type: integer
              scalableRef:
                description: >-
                  A Deployment, StatefulSet or ReplicaSet in the same namespace, whose pods the
                  room is for.
                properties:
                  apiGroup:
                    description: Unset means apps.
                    type: string
                  kind:
                    description: Deployment, StatefulSet or ReplicaSet.
                    minLength: 1
                    type: string
                  name:
                    description: The name of the workload.
                    minLength: 1
                    type: string
                required:
                - kind
                - name
                type: object
            type: object
            x-kubernetes-validations:
            - message: set either podTemplateRef or scalableRef
              rule: "!has(self.podTemplateRef) || !has(self.scalableRef)"
            - message: podTemplateRef needs replicas or limits
              rule: "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)"
          status:
            description: How much room is wanted, and whether it is there.
            properties:
              conditions:
                description: >-
                  ReadyForProvisioning says whether the spec is understood, and Provisioning
                  whether the room is there.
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
              podTemplateGeneration:
                description: The generation of that PodTemplate.
                format: int64
                type: integer
              podTemplateRef:
                description: The PodTemplate that was read.
                properties:
                  name:
                    description: The name of the PodTemplate.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              provisioningStrategy:
                description: The strategy that is followed.
                type: string
              replicas:
                description: How many pods room is wanted for now.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: CapacityBuffer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
