apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: svmd
spec:
  replicas: 1  # More replicas require PostgreSQL and a bucket; otherwise each has a separate registry.
  serviceName: svmd
  selector:
    matchLabels:
      app.kubernetes.io/name: svmd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: svmd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30  # Covers the preStop delay and SVMD_DRAIN_SECONDS, with a margin.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: svmd
          image: svmd
          imagePullPolicy: IfNotPresent
          env:
            - {name: SVMD_HTTP_PORT, value: "8080"}
            - {name: SVMD_METRICS_HOST, value: 0.0.0.0}
            - {name: SVMD_DRAIN_SECONDS, value: "15"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe:  # The port opens once the stored models are loaded.
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:  # Requests keep arriving until the removal of the pod's endpoint has reached every node.
              exec: {command: [sleep, "5"]}
          resources:  # svmd sizes its threads, caches and jobs by the limits.
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
