//go:build deploy

package deploy

import (
	"os/exec"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestLintTheDockerfile(t *testing.T) {
	run(t, "..", nil, tool(t, "hadolint"), "--failure-threshold", "style", "Dockerfile")
}

func TestLintTheComposeFiles(t *testing.T) {
	compose := tool(t, "docker-compose")
	run(t, ".", nil, compose, "-f", "compose.yaml", "config", "--quiet")
	run(t, ".", nil, compose, "-f", "compose.yaml", "-f", "compose.cuda.yaml", "config", "--quiet")
}

func TestLintTheManifestsAgainstTheSchemas(t *testing.T) {
	checkAgainstTheSchemas(t, run(t, ".", nil, tool(t, "kustomize"), "build", "kubernetes"))
}

// The validator has no schema for a LeaderWorkerSet. So it gets the StatefulSet that the controller makes of one.
func TestLintTheLeaderWorkerSet(t *testing.T) {
	type object = map[string]any
	built := run(t, ".", nil, tool(t, "kustomize"), "build", "kubernetes/nodes")
	if !strings.Contains(built, "image: registry.example.com/radish:cuda") {
		t.Errorf("Kustomize does not name the image:\n%s", built)
	}
	set := readLeaderWorkerSet(t)
	resources := documents[any](t, nodesManifest)
	resources[0] = object{"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": set.Metadata, "spec": object{
		"serviceName": set.Metadata.Name, "selector": object{}, "template": &set.Spec.Group.Pod, "volumeClaimTemplates": &set.Spec.Group.Claims,
	}}
	var manifests strings.Builder
	encoder := yaml.NewEncoder(&manifests)
	for _, resource := range resources {
		check(t, encoder.Encode(resource))
	}
	check(t, encoder.Close())
	checkAgainstTheSchemas(t, manifests.String())
}

func checkAgainstTheSchemas(t *testing.T, manifests string) {
	validator, dir := tool(t, "kubernetes-validate"), t.TempDir()
	path := write(t, dir, "all.yaml", manifests)
	for _, version := range []string{"1.28", "1.37"} {
		// A kind with no schema is only a warning, so count the passes.
		report := run(t, ".", nil, validator, "--strict", "--kubernetes-version", version, path)
		if resources := len(documents[any](t, path)); strings.Count(report, " passed for ") != resources {
			t.Errorf("not all %d resources passed:\n%s", resources, report)
		}
	}
	misspelt := write(t, dir, "misspelt.yaml", strings.Replace(manifests, "startupProbe", "startUpProbe", 1))
	if report, err := exec.Command(validator, "--strict", misspelt).CombinedOutput(); err == nil {
		t.Errorf("a misspelt field passes:\n%s", report)
	}
}
