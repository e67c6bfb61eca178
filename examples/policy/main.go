// Policy is a complete radish binary with one more eviction policy, which serve and replay accept by
// the name "credit". radish new-policy copies it to start a module of your own.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"radish/cmd/radish/cli"
	"radish/radix"
)

func main() {
	radix.Register("credit", newCredit)
	cli.Main()
}

// newCredit returns LRU in which each hit, up to three, makes a node count as used somewhat later.
func newCredit(config []byte) (radix.Policy, error) {
	settings := struct {
		SecondsPerHit uint16 `json:"seconds_per_hit"`
	}{SecondsPerHit: 60}
	if len(config) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(config))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&settings); err != nil {
			return nil, fmt.Errorf("its config may set only seconds_per_hit, from 0 to 65535: %w", err)
		}
	}
	return radix.ByRank(func(n *radix.Node) radix.Rank {
		credit := time.Duration(min(n.Hits(), 3)*int(settings.SecondsPerHit)) * time.Second
		return radix.Rank{Class: int64(n.LastUse() + credit), Order: n.UseOrder()}
	}), nil
}
