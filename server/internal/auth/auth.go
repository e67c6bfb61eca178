// Package auth decides who a request comes from. It keeps only digests of keys.
package auth

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"strconv"
	"strings"
)

// Caller is what a request's key entitles it to.
type Caller struct {
	// Admin says that the request carried the admin key.
	Admin bool
	// Key tells the server's keys apart, or is empty if the request had none of them. It is never the key itself.
	Key string
	// Tenant is the cache namespace of the key, or empty if keys are not isolated. It reveals
	// nothing about the key.
	Tenant string
}

type contextKey struct{}

// With returns a context that carries the caller.
func With(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, contextKey{}, caller)
}

// From returns the context's caller, or one with no privilege.
func From(ctx context.Context) Caller {
	caller, _ := ctx.Value(contextKey{}).(Caller)
	return caller
}

// Keys are a server's credentials.
type Keys struct {
	inference [][sha256.Size]byte
	admin     [sha256.Size]byte
	isolate   bool
}

// NewKeys checks and digests a server's keys. With no inference keys, inference is open to all.
func NewKeys(inference []string, admin string, isolate bool) (*Keys, error) {
	switch {
	case !fitsInHeader(admin):
		return nil, errors.New("--admin-api-key must be printable text with no space at either end")
	case isolate && len(inference) == 0:
		return nil, errors.New("--isolate-api-keys needs at least one --api-key")
	}
	keys := &Keys{admin: sha256.Sum256([]byte(admin)), isolate: isolate}
	for _, key := range inference {
		if !fitsInHeader(key) {
			return nil, errors.New("--api-key must be printable text with no space at either end, and not empty: leave the flag out for an open server")
		}
		keys.inference = append(keys.inference, sha256.Sum256([]byte(key)))
	}
	return keys, nil
}

// fitsInHeader reports whether a key would arrive unchanged in an HTTP header.
func fitsInHeader(key string) bool {
	hasControl := strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r == 0x7f })
	return key != "" && key == strings.TrimSpace(key) && !hasControl
}

// Identify reads a bearer token, or else Anthropic's header. It reports false if the caller may not use the
// inference routes.
func (k *Keys) Identify(header http.Header) (Caller, bool) {
	if scheme, token, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		if caller, found := k.find(token); found {
			return caller, true
		}
	}
	caller, found := k.find(header.Get("X-Api-Key"))
	return caller, found || len(k.inference) == 0
}

// find returns the holder of a key. Its time does not depend on how much of a key matched.
func (k *Keys) find(key string) (Caller, bool) {
	digest := sha256.Sum256([]byte(strings.TrimSpace(key)))
	if subtle.ConstantTimeCompare(digest[:], k.admin[:]) == 1 {
		caller := k.caller("admin")
		caller.Admin = true
		return caller, true
	}
	for i := range k.inference {
		if subtle.ConstantTimeCompare(digest[:], k.inference[i][:]) == 1 {
			return k.caller("key-" + strconv.Itoa(i+1)), true
		}
	}
	return Caller{}, false
}

// TenantOf returns the Tenant of a key's holder.
func (k *Keys) TenantOf(key string) string {
	caller, _ := k.find(key)
	return caller.Tenant
}

func (k *Keys) caller(name string) Caller {
	if !k.isolate {
		return Caller{Key: name}
	}
	return Caller{Key: name, Tenant: name}
}
