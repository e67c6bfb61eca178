package trace

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// duration reads a time in units of a millisecond or a second.
func duration(fields map[string]gjson.Result, name string, unit time.Duration) (time.Duration, error) {
	units, ok := number(fields[name])
	if !ok || units < 0 || units >= float64(math.MaxInt64/unit) {
		want := "a time in milliseconds"
		if unit == time.Second {
			want = "a time in seconds"
		}
		return 0, fieldError(name, fields[name], want)
	}
	// In two parts, because Unix times in nanoseconds do not fit a float's mantissa.
	whole, fraction := math.Modf(units)
	return time.Duration(whole)*unit + time.Duration(math.Round(fraction*float64(unit))), nil
}

func count(fields map[string]gjson.Result, name string, least int) (int, error) {
	n, ok := number(fields[name])
	if !ok || n != math.Trunc(n) || n < float64(least) || n > math.MaxInt32 {
		return 0, fieldError(name, fields[name], fmt.Sprintf("a whole number of at least %d", least))
	}
	return int(n), nil
}

func number(v gjson.Result) (float64, bool) {
	n, err := strconv.ParseFloat(digits(v), 64)
	return n, err == nil && !math.IsNaN(n)
}

// blocks parses ids from their digits, since a float would merge those above 2^53.
func blocks(fields map[string]gjson.Result, name string, capacity int) (ids []uint64, err error) {
	list := fields[name]
	if !list.IsArray() {
		return nil, fieldError(name, list, "a list of integers")
	}
	ids = make([]uint64, 0, capacity)
	list.ForEach(func(_, v gjson.Result) bool {
		text := strings.TrimSuffix(digits(v), ".0")
		id, bad := strconv.ParseUint(text, 10, 64)
		if bad != nil {
			signed, bad := strconv.ParseInt(text, 10, 64)
			if bad != nil {
				err = fieldError(fmt.Sprintf("%s[%d]", name, len(ids)), v, "an integer of at most 64 bits")
			}
			id = uint64(signed)
		}
		ids = append(ids, id)
		return err == nil
	})
	return ids, err
}

// digits returns a number's spelling. Exporters that fear for large integers put them in quotes.
func digits(v gjson.Result) string {
	if v.Type == gjson.String {
		return v.Str
	}
	return v.Raw
}

func fieldError(name string, v gjson.Result, want string) error {
	if !v.Exists() {
		return fmt.Errorf("field %q is missing", name)
	}
	return fmt.Errorf("field %q must be %s, not %.40s", name, want, v.Raw)
}
