# A Service with a cluster IP balances connections, but a gRPC client opens only one. This headless Service resolves
# to every ready pod instead, so that a client can balance its calls across the replicas.
apiVersion: v1
kind: Service
metadata:
  name: svmd-headless
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: svmd
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
