package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"radish/bench/internal/childpolicy"
	"radish/bench/internal/record"
	"radish/radix"
)

// variant is a policy with one choice of its parameters.
type variant struct {
	name, config string
	// label is the name, followed by the values that a grid chose.
	label string
	// command is set if the policy is a child process.
	command *childpolicy.Command
}

// maxGridPoints keeps a slip of the hand from starting a run of years.
const maxGridPoints = 10_000

// variants returns each policy once, or once for each point of its grids.
func (c *Config) variants(stderr io.Writer) (variants []variant, err error) {
	commands, commandNames, err := c.commands(stderr)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, name := range slices.Concat(c.policies, commandNames) {
		name = strings.TrimSpace(name)
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	configs, err := byPolicy("--policy-config", c.policyConfigs, names)
	if err != nil {
		return nil, err
	}
	grids, err := byPolicy("--policy-grid", c.policyGrids, names)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if len(configs[name]) > 1 {
			return nil, fmt.Errorf("--policy-config is given twice for %s: --policy-grid runs a policy with several values", name)
		}
		base := variant{name: name, label: name, config: strings.Join(configs[name], ""), command: commands[name]}
		if grids[name] == nil {
			variants = append(variants, base)
		}
		for _, grid := range grids[name] {
			points, err := base.across(grid)
			if err != nil {
				return nil, fmt.Errorf("--policy-grid of %s: %w", name, err)
			}
			variants = append(variants, points...)
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(variants, func(v variant) bool {
		repeated := seen[v.label]
		seen[v.label] = true
		return repeated
	}), nil
}

var commandName = regexp.MustCompile(`^[\w.-]+$`)

// commands reads --policy-command, and also returns the names in their order.
func (c *Config) commands(stderr io.Writer) (commands map[string]*childpolicy.Command, names []string, err error) {
	commands = map[string]*childpolicy.Command{}
	builtIn := append(radix.Policies(), beladyName, sglangName)
	for _, text := range c.policyCommands {
		name, line, _ := strings.Cut(text, "=")
		if !commandName.MatchString(name) || strings.TrimSpace(line) == "" {
			return nil, nil, fmt.Errorf("--policy-command must be NAME=COMMAND, such as 'mine=python3 policy.py', not %q", text)
		}
		if commands[name] != nil || slices.Contains(builtIn, name) {
			return nil, nil, fmt.Errorf("--policy-command: another policy has the name %s already", name)
		}
		commands[name] = &childpolicy.Command{Line: line, Timeout: c.policyTimeout, Stderr: stderr}
		names = append(names, name)
	}
	return commands, names, nil
}

// byPolicy sorts a flag's values of the form NAME=JSON by name. It also takes bare JSON if there is only one policy.
func byPolicy(flag string, texts, names []string) (map[string][]string, error) {
	values := map[string][]string{}
	for _, text := range texts {
		name, value, _ := strings.Cut(text, "=")
		if strings.HasPrefix(text, "{") && len(names) == 1 {
			name, value = names[0], text
		}
		if value == "" || name == beladyName || !slices.Contains(names, name) {
			return nil, fmt.Errorf("%s must be NAME=JSON, for one of --policy that has parameters, not %q", flag, text)
		}
		values[name] = append(values[name], value)
	}
	return values, nil
}

func isJSONObject(text string) bool {
	var members map[string]json.RawMessage
	return json.Unmarshal([]byte(text), &members) == nil && members != nil
}

// across returns the variant with each combination of a grid's values added to its config. The
// parameter that comes last in the alphabet changes fastest.
func (v variant) across(grid string) ([]variant, error) {
	var axes map[string][]json.RawMessage
	if json.Unmarshal([]byte(grid), &axes) != nil || len(axes) == 0 {
		return nil, fmt.Errorf(`it must be a JSON object with a list for each parameter, such as {"size":[1,2]}, not %s`, grid)
	}
	parameters := map[string]json.RawMessage{}
	if v.config != "" && (json.Unmarshal([]byte(v.config), &parameters) != nil || parameters == nil) {
		return nil, fmt.Errorf("its --policy-config must be a JSON object, not %s", v.config)
	}
	keys := slices.Sorted(maps.Keys(axes))
	points := 1
	for _, key := range keys {
		points *= len(axes[key])
		switch {
		case points == 0:
			return nil, fmt.Errorf("%q has no values", key)
		case points > maxGridPoints:
			return nil, fmt.Errorf("it has more than %d combinations", maxGridPoints)
		case parameters[key] != nil:
			return nil, fmt.Errorf("--policy-config sets %q too: drop one", key)
		}
	}
	variants := make([]variant, points)
	for point := range variants {
		label := bytes.NewBufferString(v.name)
		stride := points
		for _, key := range keys {
			stride /= len(axes[key])
			parameters[key] = axes[key][point/stride%len(axes[key])]
			fmt.Fprintf(label, " %s=", key)
			if err := json.Compact(label, parameters[key]); err != nil {
				return nil, err
			}
		}
		config, err := json.Marshal(parameters)
		if err != nil {
			return nil, err
		}
		variants[point] = variant{name: v.name, config: string(config), label: record.Plain(label.String()), command: v.command}
	}
	return variants, nil
}
