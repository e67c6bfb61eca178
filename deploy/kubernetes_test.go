package deploy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/workertest"
	"radish/server"
)

// drainMargin is what the server may need to exit after --drain-timeout.
const drainMargin = 5 * time.Second

type probe struct {
	HTTPGet  struct{ Path string } `yaml:"httpGet"`
	Period   int                   `yaml:"periodSeconds"`
	Failures int                   `yaml:"failureThreshold"`
}

type container struct {
	Command, Args []string
	Env           []struct{ Name string }
	Ports         []struct {
		Port int `yaml:"containerPort"`
	}
	Resources struct{ Limits map[string]int }
	Startup   probe `yaml:"startupProbe"`
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Lifecycle struct {
		PreStop struct{ Exec struct{ Command []string } } `yaml:"preStop"`
	}
	Mounts []struct {
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

type pod struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct {
		Grace      int `yaml:"terminationGracePeriodSeconds"`
		Containers []container
	}
}

// podOf returns the pod of a manifest's first resource, and its container.
func podOf(t *testing.T, name string) (pod, container) {
	type workload struct{ Spec struct{ Template pod } }
	template := documents[workload](t, "kubernetes/"+name+".yaml")[0].Spec.Template
	return template, template.Spec.Containers[0]
}

func TestReplicasOutlastTheServersTimeouts(t *testing.T) {
	replica, c := podOf(t, "radish")
	checkTimeouts(t, replica, containerOptions(t, c.Args))
}

func checkTimeouts(t *testing.T, replica pod, options server.Options) {
	c := replica.Spec.Containers[0]
	pause, err := strconv.Atoi(c.Lifecycle.PreStop.Exec.Command[1])
	check(t, err)
	if left := time.Duration(replica.Spec.Grace-pause) * time.Second; left < options.DrainTimeout+drainMargin {
		t.Errorf("%v of the grace period is left for a drain of %v", left, options.DrainTimeout)
	}
	if patience := time.Duration(c.Liveness.Period*c.Liveness.Failures) * time.Second; patience <= options.Link.WatchdogTimeout {
		t.Errorf("the liveness probe acts after %v, before the watchdog's %v", patience, options.Link.WatchdogTimeout)
	}
}

func TestReplicasTakeTheirKeysAndAnswerProbesWithoutOne(t *testing.T) {
	_, c := podOf(t, "radish")
	for _, variable := range c.Env {
		t.Setenv(variable.Name, "secret-"+variable.Name)
	}
	if options := containerOptions(t, c.Args); len(options.APIKeys) != 1 || options.AdminKey == "" {
		t.Errorf("the variables %v do not give both keys", c.Env)
	}
	s := servetest.InProcess(t, workertest.Options{})
	for _, p := range []probe{c.Startup, c.Readiness, c.Liveness} {
		if status := s.Get(p.HTTPGet.Path).Status; status != 200 {
			t.Errorf("%q answers %d", p.HTTPGet.Path, status)
		}
	}
}

func TestReplicasMountAllThatTheServerWrites(t *testing.T) {
	_, c := podOf(t, "radish")
	checkMounts(t, c)
}

func checkMounts(t *testing.T, c container) {
	var mounted []string
	for _, mount := range c.Mounts {
		mounted = append(mounted, mount.Path)
	}
	for _, path := range append(imageCommand(t, "VOLUME"), "/tmp") {
		if !slices.Contains(mounted, path) {
			t.Errorf("%s is not among %q", path, mounted)
		}
	}
}

func TestTheRouterLooksForTheReplicas(t *testing.T) {
	replica, c := podOf(t, "radish")
	_, router := podOf(t, "router")
	port := containerOptions(t, c.Args).Port
	if c.Ports[0].Port != port {
		t.Errorf("the server listens on %d, and the pod declares %d", port, c.Ports[0].Port)
	}
	for _, want := range []string{fmt.Sprint("--service-discovery-port=", port), "--selector=app=" + replica.Metadata.Labels["app"]} {
		if !slices.Contains(router.Args, want) {
			t.Errorf("%s is not in %s", want, strings.Join(router.Args, " "))
		}
	}
}
