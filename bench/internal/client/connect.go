package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// The servers that the client can tell apart. Any other is Generic.
const (
	Radish  = "radish"
	SGLang  = "sglang"
	VLLM    = "vllm"
	Generic = "openai"
)

// Server describes the server. Sizes are 0 when it does not say.
type Server struct {
	Kind, Model string
	// TokenizerPath is the folder or hub id that the server loaded its tokenizer from.
	TokenizerPath string
	// Hardware and WeightsCommit are empty when it does not say.
	Hardware, WeightsCommit             string
	ContextTokens, PoolTokens, PageSize int
	CacheDisabled                       bool
	// Forgets says that its model has states or windows, so that a prompt can resume only where those were saved.
	Forgets bool
	// Info is its settings, without its keys.
	Info map[string]any
}

// Connect waits for the server to be ready and asks what it is.
func Connect(ctx context.Context, options Options) (*Client, error) {
	c := &Client{options: options, http: newHTTPClient(options), secrets: options.Secrets()}
	c.inference.keys = options.Keys
	models, err := c.awaitReady(ctx)
	if err == nil {
		err = c.identify(ctx, models)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.admin.keys = c.adminKeys()
	c.secrets = slices.DeleteFunc(c.secrets, func(s string) bool { return s == "" })
	return c, nil
}

func (c *Client) awaitReady(ctx context.Context) (models []byte, err error) {
	deadline := time.Now().Add(c.options.ReadyTimeout)
	for tries := 0; ; tries++ {
		models, _, err = c.get(ctx, "/v1/models", c.inference.header())
		if Unauthorized(err) && c.tryNextKey() {
			continue
		}
		if err == nil {
			// SGLang lists its models while its own warm-up request still runs.
			_, _, err = c.get(ctx, "/ready", c.inference.header())
			if statusOf(err) != http.StatusServiceUnavailable {
				return models, ctx.Err()
			}
		}
		switch status := statusOf(err); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case Unauthorized(err) && len(c.inference.keys) == 0:
			return nil, fmt.Errorf("the server wants a key (%w): pass --api-key, or set RADISH_API_KEY", err)
		case Unauthorized(err):
			return nil, fmt.Errorf("the server refused the key (%w): check %s", err, c.KeySources())
		case status == http.StatusNotFound && c.options.Model != "":
			return nil, nil
		case status != 0 && status < 500:
			return nil, fmt.Errorf("%s does not list its models (%w): check --base-url, or name the model with --model", c.options.BaseURL, err)
		case permanent(err) || !time.Now().Before(deadline):
			return nil, fmt.Errorf("cannot reach a ready server at %s (%w): start one, or check --base-url, --host and --port", c.options.BaseURL, err)
		}
		if tries == 0 && c.options.Waiting != nil {
			c.options.Waiting(err)
		}
		pause(ctx, 250*time.Millisecond)
	}
}

// tryNextKey moves to another inference key, if there is one. An admin key opens Radish's inference routes too.
func (c *Client) tryNextKey() bool {
	if len(c.inference.keys) > 0 {
		return c.inference.advance()
	}
	c.inference.keys = Bearer(c.options.AdminKey, "--admin-api-key")
	if c.inference.keys == nil && c.options.Backend.sglang {
		c.inference.keys = Bearer(c.options.RadishAdminKey, adminKeyVariable)
	}
	return c.inference.keys != nil
}

// permanent reports whether waiting cannot mend err.
func permanent(err error) bool {
	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	lookup, dns := errors.AsType[*net.DNSError](err)
	return certificate || dns && lookup.IsNotFound || errors.Is(err, http.ErrSchemeMismatch)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (c *Client) identify(ctx context.Context, models []byte) error {
	cards := gjson.GetBytes(models, "data").Array()
	var card gjson.Result
	if len(cards) > 0 {
		card = cards[max(0, slices.IndexFunc(cards, func(card gjson.Result) bool { return card.Get("id").Str == c.options.Model }))]
	}
	s := &c.Server
	s.Kind = Generic
	s.Model = cmp.Or(c.options.Model, card.Get("id").Str)
	if s.Model == "" {
		return fmt.Errorf("%s lists no model: check --base-url, or name the model with --model", c.options.BaseURL)
	}
	s.ContextTokens = int(card.Get("max_model_len").Int())
	s.TokenizerPath = card.Get("root").Str
	s.WeightsCommit = commitIn(card.Get("root").Str)
	if card.Get("owned_by").Str == VLLM || c.options.Backend.vLLM && card.Get("owned_by").Str == "" {
		s.Kind = VLLM
		c.readVLLMSettings(ctx)
		return ctx.Err()
	}
	for _, route := range []string{"/server_info", "/get_server_info"} {
		body, header, err := c.get(ctx, route, c.inference.header())
		if err != nil || json.Unmarshal(body, &s.Info) != nil {
			continue
		}
		s.Kind = SGLang
		if header.Get(epochHeader) != "" {
			s.Kind = Radish
		}
		c.removeSecrets(s.Info)
		info := gjson.ParseBytes(body)
		s.PoolTokens = int(info.Get("max_total_num_tokens").Int())
		s.PageSize = int(info.Get("page_size").Int())
		s.WeightsCommit = cmp.Or(info.Get("weights_commit").Str, commitIn(info.Get("model_path").Str), commitIn(info.Get("revision").Str))
		s.Hardware = c.hardware(ctx, info)
		s.CacheDisabled = info.Get("disable_radix_cache").Bool()
		s.Forgets = info.Get("caches.state_slots").Int() > 0 || info.Get("caches.window_slots").Int() > 0 ||
			info.Get("uses_mamba_radix_cache").Bool()
		s.TokenizerPath = cmp.Or(info.Get("tokenizer_path").Str, info.Get("model_path").Str, s.TokenizerPath)
		// SGLang shortens, without a word, a reply that would not fit its pool.
		if s.PoolTokens > 0 && (s.ContextTokens == 0 || s.PoolTokens < s.ContextTokens) {
			s.ContextTokens = s.PoolTokens
		}
		break
	}
	return ctx.Err()
}

var commitPattern = regexp.MustCompile(`(?:^|/snapshots/)([0-9a-f]{40})/?$`)

// commitIn returns the commit that a revision is, or that a folder of the hub's cache is named after.
func commitIn(text string) string {
	if match := commitPattern.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

// hardware names the device of a Radish or an SGLang, given its /server_info.
func (c *Client) hardware(ctx context.Context, info gjson.Result) string {
	body, _, _ := c.get(ctx, "/v1/loads", c.inference.header()) // A failure leaves the hardware unknown.
	name := oneLine(gjson.GetBytes(body, "accelerator").Str)
	devices := gjson.GetBytes(body, "num_accelerators").Int()
	if name != "" && devices > 1 {
		return fmt.Sprintf("%d x %s", devices, name)
	}
	if cpus := info.Get("cpu_count").Int(); name != "" && cpus > 0 && info.Get("device").Str == "cpu" {
		return fmt.Sprintf("%s, %d CPUs", name, cpus)
	}
	return name
}

func (c *Client) readVLLMSettings(ctx context.Context) {
	s := &c.Server
	labels := c.scrape(ctx).labels("vllm:cache_config_info")
	if labels == nil {
		return
	}
	s.PageSize, _ = strconv.Atoi(labels["block_size"]) // Unknown sizes stay 0.
	blocks, _ := strconv.Atoi(labels["num_gpu_blocks"])
	// Blocks times their size is wrong for hybrid models, so it serves only where vLLM gives no total.
	tokens, _ := strconv.Atoi(labels["kv_cache_size_tokens"])
	s.PoolTokens = cmp.Or(tokens, blocks*s.PageSize)
	s.CacheDisabled = strings.EqualFold(labels["enable_prefix_caching"], "false")
	s.Info = map[string]any{}
	for name, value := range labels {
		s.Info[name] = value
	}
}

var secretName = regexp.MustCompile(`(?i)api[-_]?key|admin[-_]?key|password|secret|authorization|cookie|(hf|auth|access)[-_]token`)

// removeSecrets deletes the settings that hold keys, at any depth, and notes their values, which
// SGLang repeats in its launch command.
func (c *Client) removeSecrets(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			c.removeSecrets(item)
		}
	case map[string]any:
		for name, item := range value {
			if !secretName.MatchString(name) && name != "launch_command" {
				c.removeSecrets(item)
				continue
			}
			if text, ok := item.(string); ok && name != "launch_command" {
				c.secrets = append(c.secrets, text)
			}
			delete(value, name)
		}
	}
}
