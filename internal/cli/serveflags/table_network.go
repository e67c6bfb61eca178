package serveflags

import (
	"slices"
	"time"

	"radish/server"
)

func networkFlags(o *server.Options) []flag {
	return []flag{
		{name: "host", initial: "127.0.0.1", value: text(&o.Host, "ADDRESS"), help: "The address to listen on; 0.0.0.0 for all of IPv4, or :: for IPv6 too."},
		{name: "port", initial: "30000", value: integer(&o.Port, 0, 65535), help: "The port to listen on; 0 takes a free one, which the log names."},
		{name: "api-key", secret: true, env: "RADISH_API_KEY", value: texts(&o.APIKeys, "KEY"), derived: "no key is needed",
			help: "A key for the inference routes. Repeat the flag for more keys."},
		{name: "admin-api-key", secret: true, env: "RADISH_ADMIN_API_KEY", value: text(&o.AdminKey, "KEY"), derived: "a new one, in a private file",
			help: "The key for /flush_cache, /cache_info and abort_all. It also works on the inference routes."},
		{name: "isolate-api-keys", value: boolean(&o.IsolateKeys), help: "Give each key a cache namespace of its own."},
		{name: "ssl-certfile", value: text(&o.TLSCert, "FILE"), derived: "plain HTTP", help: "Serve HTTPS with this PEM certificate chain."},
		{name: "ssl-keyfile", value: text(&o.TLSKey, "FILE"), derived: "in the certificate's file", help: "The certificate's PEM private key."},
	}
}

func limitFlags(o *server.Options) []flag {
	return []flag{
		{name: "max-queued-requests", initial: "8192", value: count(&o.Link.MaxQueued), help: "The most requests that wait to start. More get 503."},
		{name: "max-connections", initial: "16384", value: count(&o.MaxConnections), help: "The most open connections, those of probes apart. More get 503."},
		{name: "max-request-memory", minor: true, value: size(&o.MaxRequestMemory), derived: "1Gi, or a 32nd of the memory if that is more",
			help: "The memory that all requests may hold, in both processes together. While it is spent, more get 503."},
		{name: "max-body-bytes", initial: "64Mi", value: size(&o.MaxBodyBytes), help: "The largest request body. A larger one gets 413."},
		{name: "read-timeout", initial: "30", value: seconds(&o.ReadTimeout, time.Millisecond),
			help: "The time to send a request's headers, and the time by which its body may fall behind 16 KiB a second."},
		{name: "write-timeout", initial: "60", value: seconds(&o.WriteTimeout, time.Millisecond),
			help: "A client that takes none of its reply for this long is disconnected."},
		{name: "drain-timeout", initial: "60", value: seconds(&o.DrainTimeout, 0), help: "The time that open requests get to finish after SIGTERM, and then the disk tier to write."},
		{name: "stall-timeout", initial: "20", value: seconds(&o.Link.StallTimeout, time.Millisecond), help: "Probes fail while a step has taken longer than this."},
		{name: "watchdog-timeout", initial: "300", value: seconds(&o.Link.WatchdogTimeout, time.Millisecond),
			help: "A step that takes longer than this restarts the scheduler."},
	}
}

func otherNetworkFlags() []flag {
	return slices.Concat(
		refused("there is no gRPC server; use the HTTP routes",
			options("grpc-port", "sidecar", "sidecar-args", "smg-http-sidecar-port", "grpc-http-sidecar-port"),
			switches("grpc-mode", "smg-grpc-mode")),
		refused("the server speaks HTTP/1.1; put a proxy in front of it for HTTP/2",
			switches("enable-http2")),
		noEffect("there is one HTTP/1.1 server, which uses every core",
			options("http2-max-concurrent-streams", "http2-initial-connection-window-size", "grpc-response-timeout-secs", "batch-notify-size"),
			switches("enable-http-worker-reuseport")),
		refused("routes have no prefix; have the proxy remove its own",
			option("fastapi-root-path", "", "/")),
		refused("clients' certificates are not checked; use --api-key, or a proxy that checks them",
			options("ssl-ca-certs")),
		refused("the key's file must not be encrypted; openssl pkey decrypts it",
			secret("ssl-keyfile-password")),
		noEffect("a renewed certificate is always picked up",
			switches("enable-ssl-refresh")),
	)
}
