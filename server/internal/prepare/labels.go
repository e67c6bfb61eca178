package prepare

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"radish/api"
	"radish/internal/wire"
)

// joinLabels joins what the body and the headers say of a request, and returns nil if that is nothing. A
// conversation's name is hashed with the tenant, so that it has a fixed size and no other tenant can claim it.
func (c Caller) joinLabels(body api.Labels) *wire.Labels {
	labels := wire.Labels{Turn: cmp.Or(c.Labels.Turn, body.Turn), Type: c.Labels.Type}
	if name := cmp.Or(body.Session, c.Labels.Session, body.CacheKey); name != "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q%s", c.Tenant, name))
		labels.Conversation = max(binary.LittleEndian.Uint64(sum[:]), 1)
	}
	if labels == (wire.Labels{}) {
		return nil
	}
	return &labels
}
