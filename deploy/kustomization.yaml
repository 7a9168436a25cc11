# kubectl apply -k deploy     (docs/kubernetes.md)
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service.yaml
  - headless-service.yaml
  - statefulset.yaml
