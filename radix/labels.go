package radix

// Labels is what a client or a trace says of a request. A field is zero if nothing was said. A server takes
// them on trust, so they may guide a policy but must not decide who can read what.
type Labels struct {
	// Conversation is the same for all requests of one conversation. It is a hash, and never the client's text.
	Conversation uint64
	// Turn counts a conversation's requests from 1.
	Turn int
	// Type is a short name for the kind of request, such as "search".
	Type string
}

func (l *Labels) orNone() Labels {
	if l == nil {
		return Labels{}
	}
	return *l
}

// Labels returns the request's conversation, turn and type.
func (r *Request) Labels() Labels { return r.prompt.Labels.orNone() }

// Labels returns those of the request that last began or ended on a path through the node.
func (n *Node) Labels() Labels { return n.labels.orNone() }
