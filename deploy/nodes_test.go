package deploy

import (
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const nodesManifest = "kubernetes/nodes/radish.yaml"

// leaderWorkerSet has those fields of leaderworkerset.x-k8s.io/v1 that the manifest may use. The names are
// those of api/leaderworkerset/v1/leaderworkerset_types.go in github.com/kubernetes-sigs/lws.
type leaderWorkerSet struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name string }
	Spec       struct {
		Replicas      int
		StartupPolicy string `yaml:"startupPolicy"`
		Group         struct {
			Size          int
			RestartPolicy string    `yaml:"restartPolicy"`
			Pod           yaml.Node `yaml:"workerTemplate"`
			Claims        yaml.Node `yaml:"volumeClaimTemplates"`
		} `yaml:"leaderWorkerTemplate"`
	}
}

func readLeaderWorkerSet(t *testing.T) (set leaderWorkerSet) {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(read(t, nodesManifest)))
	decoder.KnownFields(true)
	check(t, decoder.Decode(&set))
	return set
}

func TestEachPodOfAGroupIsOneNode(t *testing.T) {
	set := readLeaderWorkerSet(t)
	group := set.Spec.Group
	if set.Spec.StartupPolicy != "LeaderCreated" || group.RestartPolicy != "None" {
		t.Errorf("with %s and %s, the leader waits for workers that wait for it, or goes when one does", set.Spec.StartupPolicy, group.RestartPolicy)
	}
	var template pod
	check(t, group.Pod.Decode(&template))
	c := template.Spec.Containers[0]
	for _, variable := range c.Env {
		t.Setenv(variable.Name, "secret-"+variable.Name)
	}
	for index := range group.Size {
		// The controller sets these.
		variables := strings.NewReplacer("$(LWS_GROUP_SIZE)", strconv.Itoa(group.Size), "$(LWS_WORKER_INDEX)", strconv.Itoa(index),
			"$(LWS_LEADER_ADDRESS)", "radish-nodes-0.radish-nodes.default")
		options := containerOptions(t, strings.Fields(variables.Replace(strings.Join(c.Args, " "))))
		e := options.Worker.Engine
		if e.Nodes.Count != group.Size || e.Nodes.Rank != index || e.Parallelism.Ranks != group.Size*c.Resources.Limits["nvidia.com/gpu"] {
			t.Errorf("pod %d has %+v and %d ranks, with the limits %v", index, e.Nodes, e.Parallelism.Ranks, c.Resources.Limits)
		}
		checkTimeouts(t, template, options)
	}
	checkMounts(t, c)
}
