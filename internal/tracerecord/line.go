package tracerecord

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"radish/internal/wire"
)

// formatVersion rises when a field of line changes its meaning.
const formatVersion = 1

// entry is a request on its way to the file. Times are Unix microseconds.
type entry struct {
	wire.Request
	arrived, ended, epoch    int64
	admitted, stopped        bool
	cachedTokens, lostBefore int
}

// size is about how many bytes the entry keeps alive.
func (e *entry) size() int { return 512 + 4*(len(e.Prompt)+len(e.Output)) }

// line is one request in the file. Times are milliseconds. docs/replay.md describes the fields.
type line struct {
	Version      int     `json:"radish_trace"`
	BlockSize    int     `json:"block_size"`
	Timestamp    float64 `json:"timestamp"`
	Duration     float64 `json:"duration"`
	Epoch        float64 `json:"epoch"`
	InputLength  int     `json:"input_length"`
	OutputLength int     `json:"output_length"`
	MaxOutput    int     `json:"max_output_length"`
	CachedTokens int     `json:"cached_tokens"`

	Priority    int     `json:"priority,omitempty"`
	ScoredFrom  int     `json:"scored_from,omitempty"`
	IgnoreEOS   bool    `json:"ignore_eos,omitempty"`
	BypassCache bool    `json:"bypass_cache,omitempty"`
	Repeat      bool    `json:"repeat,omitempty"`
	Stopped     bool    `json:"stopped,omitempty"`
	LostBefore  int     `json:"lost_before,omitempty"`
	SaveAt      []int32 `json:"save_at,omitempty"`

	// The conversation and the type are keyed hashes, like the ids.
	Conversation uint64 `json:"conversation_id,omitempty"`
	Turn         int    `json:"turn,omitempty"`
	Type         uint64 `json:"type,omitempty"`

	HashIDs       []uint64 `json:"hash_ids"`
	OutputHashIDs []uint64 `json:"output_hash_ids"`
}

func (e *entry) line(h hasher, lostBefore int) line {
	l := line{
		Version: formatVersion, BlockSize: h.blockTokens,
		Timestamp: float64(e.arrived) / 1e3, Duration: float64(e.ended-e.arrived) / 1e3, Epoch: float64(e.epoch) / 1e3,
		InputLength: len(e.Prompt), OutputLength: len(e.Output), MaxOutput: e.MaxTokens, CachedTokens: e.cachedTokens,
		Priority: e.Priority, ScoredFrom: max(e.Logprobs.PromptFrom, 0), IgnoreEOS: e.IgnoreEOS, BypassCache: e.BypassCache,
		Repeat: e.Uncounted, Stopped: e.stopped, LostBefore: lostBefore, SaveAt: e.SaveAt,
	}
	if labels := e.Labels; labels != nil {
		l.Turn = labels.Turn
		if labels.Conversation != 0 {
			l.Conversation = h.label("conversation", labels.Conversation)
		}
		if labels.Type != "" {
			l.Type = h.label("type", labels.Type)
		}
	}
	whole := len(e.Prompt) - len(e.Prompt)%h.blockTokens
	var state digest
	l.HashIDs, state = h.chain([]uint64{}, h.root(e.Namespace), e.Prompt[:whole])
	l.HashIDs, _ = h.chain(l.HashIDs, state, e.Prompt[whole:])
	// The last token of an output has no KV.
	rest := slices.Concat(e.Prompt[whole:], e.Output[:max(len(e.Output)-1, 0)])
	l.OutputHashIDs, _ = h.chain([]uint64{}, state, rest[:len(rest)-len(rest)%h.blockTokens])
	return l
}

type digest = [sha256.Size]byte

// hasher chains SHA-256 from a secret root. An id shows too little of a digest to continue the chain,
// so nobody can test a guess at a block, even knowing all that comes before it.
type hasher struct {
	key         string
	blockTokens int
}

func newHasher(blockTokens int) hasher { return hasher{key: rand.Text(), blockTokens: blockTokens} }

func (h hasher) root(name wire.Namespace) digest {
	return sha256.Sum256(fmt.Appendf(nil, "%s%q%q%q", h.key, name.Tenant, name.Salt, name.ExtraKey))
}

// label returns a number of 53 bits that tells nothing of a label but which others are equal to it.
func (h hasher) label(kind string, value any) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s%s %v", h.key, kind, value))
	return max(binary.LittleEndian.Uint64(sum[:])>>11, 1)
}

// chain appends the id of each block of tokens, the last of which may be partial. Ids have 53 bits, so
// that tools which read numbers as floats keep them.
func (h hasher) chain(ids []uint64, state digest, tokens []int32) ([]uint64, digest) {
	var message []byte
	for block := range slices.Chunk(tokens, h.blockTokens) {
		message = append(message[:0], state[:]...)
		for _, token := range block {
			message = binary.LittleEndian.AppendUint32(message, uint32(token))
		}
		state = sha256.Sum256(message)
		ids = append(ids, binary.LittleEndian.Uint64(state[:])>>11)
	}
	return ids, state
}
