package prepare

import (
	"testing"

	"radish/api"
)

func TestTenantsShareNoConversation(t *testing.T) {
	conversation := func(tenant, session string) uint64 {
		return Caller{Tenant: tenant}.joinLabels(api.Labels{Session: session}).Conversation
	}
	if own := conversation("a", "bc"); own == conversation("b", "bc") || own == conversation("ab", "c") {
		t.Error("another tenant has the same conversation")
	}
}
