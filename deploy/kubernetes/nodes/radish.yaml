# A group is one server: the leader is node 0, and the workers are the other nodes. All have one template.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: radish-nodes
spec:
  replicas: 1
  # The leader is not ready until the workers have joined it.
  startupPolicy: LeaderCreated
  leaderWorkerTemplate:
    size: 2
    # A worker that comes back rejoins. The default would replace the leader too, and lose its open requests.
    restartPolicy: None
    workerTemplate:
      metadata:
        labels: {app: radish-nodes}
      spec:
        # The preStop pause, --drain-timeout, and a margin.
        terminationGracePeriodSeconds: 75
        automountServiceAccountToken: false
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        containers:
          - name: radish
            image: radish
            args:
              - serve
              - --model-path=Qwen/Qwen3-32B
              - --device=cuda
              # The group's size times the GPUs of a pod.
              - --tp-size=4
              - --nnodes=$(LWS_GROUP_SIZE)
              - --node-rank=$(LWS_WORKER_INDEX)
              - --dist-init-addr=$(LWS_LEADER_ADDRESS):25000
              # One pod may download for longer than another.
              - --dist-timeout=1800
              - --host=0.0.0.0
              - --port=30000
              - --drain-timeout=60
              - --log-format=json
            env:
              - name: RADISH_DIST_SECRET
                valueFrom:
                  secretKeyRef: {name: radish, key: dist-secret}
              - name: RADISH_API_KEY
                valueFrom:
                  secretKeyRef: {name: radish, key: api-key}
              - name: RADISH_ADMIN_API_KEY
                valueFrom:
                  secretKeyRef: {name: radish, key: admin-api-key}
              - name: HF_TOKEN
                valueFrom:
                  secretKeyRef: {name: radish, key: hf-token, optional: true}
            ports:
              - {name: http, containerPort: 30000}
            resources:
              requests: {cpu: "4", memory: 8Gi}
              limits: {nvidia.com/gpu: 2}
            # An hour to download, wait and load.
            startupProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 5
              failureThreshold: 720
            readinessProbe:
              httpGet: {path: /ready, port: http}
              periodSeconds: 5
              failureThreshold: 2
            # Outlasts --watchdog-timeout: its restart loses no request, and killing the leader loses them all.
            livenessProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 15
              failureThreshold: 24
            lifecycle:
              # Lets the Service drop the leader before the drain starts refusing work.
              preStop:
                exec:
                  command: [sleep, "5"]
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: cache, mountPath: /cache/models, subPath: models}
              - {name: cache, mountPath: /cache/kernels, subPath: kernels}
              - {name: tmp, mountPath: /tmp}
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: tmp, emptyDir: {}}
          # NCCL may need more than a container's usual 64 MB.
          - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
    volumeClaimTemplates:
      - metadata:
          name: cache
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 100Gi}
---
# Clients and Prometheus reach only the leaders. The controller makes the Service "radish-nodes" itself.
apiVersion: v1
kind: Service
metadata:
  name: radish-head
spec:
  selector:
    app: radish-nodes
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports:
    - {name: http, port: 30000, targetPort: http}
---
# NCCL listens on ports of its own choice, and takes no secret. So all but the API is closed to other pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: radish-nodes
spec:
  podSelector:
    matchLabels: {app: radish-nodes}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: radish-nodes}
    - ports:
        - {port: http}
