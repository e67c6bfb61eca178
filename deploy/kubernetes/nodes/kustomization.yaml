# One server on several machines. It needs the LeaderWorkerSet controller. See docs/nodes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [radish.yaml]
images:
  # Where you pushed the Dockerfile's cuda target.
  - name: radish
    newName: registry.example.com/radish
    newTag: cuda
