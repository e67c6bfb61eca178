package serveflags

import (
	"radish/internal/compute/shard"
	"radish/internal/nodes"
	"radish/server"
)

func nodeFlags(o *server.Options) []flag {
	n := &o.Worker.Engine.Nodes
	// The table has --nnodes first, so its value is known to these notes.
	idleOnOneNode := func(v value) value {
		v.notes = func() []string {
			if n.Count > 1 {
				return nil
			}
			return []string{"has no effect here: there is one node."}
		}
		return v
	}
	address := scalar(&n.Address, "HOST:PORT", func(text string) (string, error) { return text, nil }) // CheckNodes reads it.
	return []flag{
		{name: "nnodes", initial: "1", value: integer(&n.Count, 1, shard.MaxRanks),
			help: "Over how many machines the ranks are spread. It must divide --tp-size."},
		{name: "node-rank", initial: "0", value: integer(&n.Rank, 0, shard.MaxRanks-1),
			help: "This machine's number. Node 0, the head, serves the API. The others answer only probes."},
		{name: "dist-init-addr", aliases: []string{"nccl-init-addr"}, value: idleOnOneNode(address), derived: "none",
			help: "Where the head listens for the other nodes."},
		{name: "dist-secret-file", minor: true, value: idleOnOneNode(text(&n.SecretFile, "FILE")), derived: "the secret is in " + nodes.SecretVariable,
			help: "A file with the secret that the nodes prove to each other."},
	}
}
