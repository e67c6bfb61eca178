package step

// Sampling says how to choose a token from a row's adjusted logits. Each setting is off at 0, so the
// zero value is greedy.
//
// With Temperature 0 the largest logit wins, and the lowest id among equals. Otherwise, with
// p = softmax(logit / Temperature), a token is a candidate if it passes all three filters, each
// judged on that same p and each keeping or dropping tokens of equal logit together. The candidate
// with the largest logit/Temperature - ln(-ln(Uniform(Key, token))) wins, which draws it in
// proportion to p without a sort or a running sum.
type Sampling struct {
	Temperature float32
	// TopK keeps a token if fewer than TopK tokens are more likely.
	TopK int32
	// TopP keeps a token if the more likely tokens hold less than TopP together.
	TopP float32
	// MinP keeps a token if it is at least MinP times as likely as the best.
	MinP float32
	// Key is NoiseKey of the request and the position being sampled.
	Key uint64
}

// FiltersByTopP reports whether TopP can drop a token. It cannot at 1, since no tokens hold more.
func (s Sampling) FiltersByTopP() bool { return s.TopP > 0 && s.TopP < 1 }

// Adjustment changes one row's logits before sampling.
type Adjustment struct {
	// Seq indexes Batch.Seqs.
	Seq int32
	// Drafts says which of the sequence's sampling rows it is for: the one after so many of its drafts.
	Drafts int32
	// Edits names each token at most once.
	Edits []Edit
	// Mask, unless nil, has a bit for every token of the vocabulary: token t may be sampled only if
	// bit t%32 of Mask[t/32] is set.
	Mask []uint32
}

// MaskWords returns the length of a mask for a vocabulary.
func MaskWords(vocab int) int { return (vocab + 31) / 32 }

// Edit carries one token's penalties and bias. A positive logit is divided by Repetition and any
// other multiplied by it; then Add is added. An Add of minus infinity bans the token.
type Edit struct {
	Token      int32
	Repetition float32
	Add        float32
}

const goldenGamma = 0x9e3779b97f4a7c15

// NoiseKey derives the sampling noise of one position of one choice of a request.
func NoiseKey(seed uint64, choice, position int) uint64 {
	return mix(mix(seed+goldenGamma) + (uint64(choice)<<32|uint64(position))*goldenGamma)
}

// Uniform returns a token's noise in the open interval (0, 1). Its 23 random bits and the half that
// centres them are exact in float32, so that every back end computes the same value.
func Uniform(key uint64, token int32) float32 {
	return (float32(mix(key+uint64(token)*goldenGamma)>>41) + 0.5) / (1 << 23)
}

// mix is the SplitMix64 finaliser.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
