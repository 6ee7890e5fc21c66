# Needs your image below, and a key: kubectl create secret generic reprise --from-literal=api-keys=SECRET
apiVersion: apps/v1
kind: StatefulSet # so that each replica finds its own cache folder again
metadata:
  name: reprise
spec:
  serviceName: reprise-replicas
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: reprise}
  template:
    metadata:
      labels: {app: reprise}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      enableServiceLinks: false # or the Service below would set REPRISE_PORT=tcp://...
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # the pause before stopping, --drain-timeout, and time to save the cache
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reprise
          image: registry.example.com/reprise:cpu
          env:
            - {name: REPRISE_MODEL, value: HuggingFaceTB/SmolLM2-135M-Instruct}
            - {name: REPRISE_LOG_FORMAT, value: json}
            - name: REPRISE_API_KEY
              valueFrom:
                secretKeyRef: {name: reprise, key: api-keys}
          ports:
            - {name: http, containerPort: 8080}
          # /live answers while a model downloads or loads, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop: # requests still arrive until every node has dropped the pod from the Service
              exec: {command: [sleep, "5"]}
          resources: # Reprise sizes its threads and its cache by these limits
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
  volumeClaimTemplates:
    - metadata: {name: models}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}} # more than --cache-dir-size
---
apiVersion: v1
kind: Service
metadata:
  name: reprise
spec:
  selector: {app: reprise}
  sessionAffinity: ClientIP # a follow-up finds its cache only on the same replica
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Gives each replica a name, such as reprise-0.reprise-replicas, for a router to use.
apiVersion: v1
kind: Service
metadata:
  name: reprise-replicas
spec:
  clusterIP: None
  selector: {app: reprise}
  ports:
    - {name: http, port: 8080, targetPort: http}
