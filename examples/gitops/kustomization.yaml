# zimmerer without Helm. Copy this file, and point `resources` at the repository's folder deploy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../deploy
images:
  - {name: registry.invalid/zimmerer, newName: registry.example.org/zimmerer}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: zimmerer, namespace: kube-system}
      spec:
        template:
          spec:
            containers:
              - name: zimmerer
                env:
                  - {name: CLUSTER_NAME, value: production}
