package serveflags

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"radish/internal/cli/units"
)

// arity is how many arguments a flag takes, in words.
type arity string

const (
	noValue   arity = "no value"
	oneValue  arity = "one value"
	valueList arity = "a list of values"
	anyValues arity = "any number of values"
	repeated  arity = "one value each time that it is given"
)

const jsonPlaceholder = "JSON"

// value says how a flag's text is read. Each constructor takes the place to store it in.
type value struct {
	arity       arity
	placeholder string
	// set stores one text and returns the setting so far. Its error continues the flag's name.
	// It is nil if the value is not read.
	set func(text string) (setting any, err error)
	// notes, unless nil, returns remarks on what was stored. Each continues the flag's name.
	notes func() []string
}

// scalar makes a value of one argument from a function that parses it.
func scalar[T any](to *T, placeholder string, parse func(string) (T, error)) value {
	return value{arity: oneValue, placeholder: placeholder, set: func(text string) (setting any, err error) {
		parsed, err := parse(text)
		if err != nil {
			return nil, err
		}
		*to = parsed
		return parsed, nil
	}}
}

func parseBoolean(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("is true or false, not %q", text)
}

func boolean(to *bool) value {
	v := scalar(to, "", parseBoolean)
	v.arity = noValue
	return v
}

// whenOn is a switch that acts on options which other flags set too.
func whenOn(act func()) value {
	var on bool
	return boolean(&on).then(func() {
		if on {
			act()
		}
	})
}

func text(to *string, placeholder string) value {
	return scalar(to, placeholder, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("is empty: give it a value, or leave it out")
		}
		return text, nil
	})
}

func texts(to *[]string, placeholder string) value {
	return value{arity: repeated, placeholder: placeholder, set: func(text string) (any, error) {
		*to = append(*to, text)
		return *to, nil
	}}
}

// words is a list that may be empty.
func words(to *[]string, placeholder string) value {
	v := texts(to, placeholder)
	v.arity = anyValues
	return v
}

func integer[T int | int64](to *T, lowest, highest T) value {
	return scalar(to, "N", func(text string) (T, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < int64(lowest) || n > int64(highest) {
			return 0, fmt.Errorf("must be a whole number from %d to %d, not %q", lowest, highest, text)
		}
		return T(n), nil
	})
}

// count is an integer of at least 1.
func count(to *int) value { return integer(to, 1, math.MaxInt32) }

// size is a count that may have a suffix.
func size[T int | int64](to *T) value { return scalar(to, "SIZE", units.ParseSize[T]) }

func parseNumber(text, rule string, ok func(float64) bool) (float64, error) {
	x, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(x) || math.IsInf(x, 0) || !ok(x) {
		return 0, fmt.Errorf("must be %s, not %q", rule, text)
	}
	return x, nil
}

// number is a finite number that passes a test, which the rule puts in words.
func number(to *float64, rule string, ok func(float64) bool) value {
	return scalar(to, "X", func(text string) (float64, error) { return parseNumber(text, rule, ok) })
}

func positive(to *float64) value {
	return number(to, "a number above 0", func(x float64) bool { return x > 0 })
}

func nonNegative(to *float64) value {
	return number(to, "a number of at least 0", func(x float64) bool { return x >= 0 })
}

func fraction(to *float64) value {
	return number(to, "a number above 0 and at most 1", func(x float64) bool { return x > 0 && x <= 1 })
}

func numbers(to *[]float64) value {
	return value{arity: valueList, placeholder: "X...", set: func(text string) (any, error) {
		x, err := parseNumber(text, "numbers with spaces between them", func(float64) bool { return true })
		if err != nil {
			return nil, err
		}
		*to = append(*to, x)
		return *to, nil
	}}
}

// seconds is a number of seconds, or a duration with a unit, of at least lowest.
func seconds(to *time.Duration, lowest time.Duration) value {
	return value{arity: oneValue, placeholder: "SECONDS", set: func(text string) (any, error) {
		d, err := time.ParseDuration(text)
		if x, notNumber := parseNumber(text, "", func(x float64) bool { return x >= 0 }); notNumber == nil {
			d, err = time.Duration(min(x, 1e9)*float64(time.Second)), nil
		}
		if err != nil || d < lowest {
			return nil, fmt.Errorf("must be a number of seconds, at least %g, not %q", lowest.Seconds(), text)
		}
		*to = d
		return d.Seconds(), nil
	}}
}

// object is the text of a JSON object.
func object[T ~string | ~[]byte](to *T) value {
	return value{arity: oneValue, placeholder: jsonPlaceholder, set: func(text string) (any, error) {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal([]byte(text), &fields); err != nil || fields == nil {
			return nil, fmt.Errorf(`must be a JSON object such as '{"name": "value"}', not %q`, text)
		}
		*to = T(text)
		return json.RawMessage(text), nil
	}}
}

// parsedObject is a JSON object whose text, once it is known to be one, goes to parse.
func parsedObject(parse func(text string) error) value {
	v := object(new(string))
	checkObject := v.set
	v.set = func(text string) (any, error) {
		setting, err := checkObject(text)
		if err != nil {
			return nil, err
		}
		if err := parse(text); err != nil {
			return nil, err
		}
		return setting, nil
	}
	return v
}

func labels(to *map[string]string) value {
	return scalar(to, jsonPlaceholder, func(text string) (labels map[string]string, err error) {
		if json.Unmarshal([]byte(text), &labels) != nil {
			return nil, fmt.Errorf(`must be a JSON object of strings such as '{"region": "west"}', not %q`, text)
		}
		return labels, nil
	})
}

// choice is one of some names. If otherwise is not empty, it says why there are no more.
func choice(to *string, otherwise string, names ...string) value {
	return scalar(to, strings.Join(names, "|"), func(text string) (string, error) {
		switch {
		case slices.Contains(names, text):
			return text, nil
		case otherwise != "":
			return "", fmt.Errorf("%q is not supported: %s; use %s", text, otherwise, strings.Join(names, ", "))
		}
		return "", fmt.Errorf("must be one of %s, not %q", strings.Join(names, ", "), text)
	})
}

// only is an integer that has one supported value, for the given reason.
func only(supported int, reason string) value {
	return scalar(new(int), strconv.Itoa(supported), func(text string) (int, error) {
		if text != strconv.Itoa(supported) {
			return 0, fmt.Errorf("%q is not supported: %s", text, reason)
		}
		return supported, nil
	})
}

// then runs a function once the value is stored, to turn it into the form that an option needs.
func (v value) then(convert func()) value {
	set := v.set
	v.set = func(text string) (any, error) {
		setting, err := set(text)
		if err == nil {
			convert()
		}
		return setting, err
	}
	return v
}
