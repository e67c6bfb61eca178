package disktier

import "time"

// Rate estimates how long work takes, from its latest samples. The zero value has none.
type Rate struct{ units, seconds float64 }

// Add records that so many units took so long.
func (r *Rate) Add(units int, took time.Duration) {
	const keptShare = 0.8
	r.units = keptShare*r.units + float64(units)
	r.seconds = keptShare*r.seconds + took.Seconds()
}

// Time returns how long so many units would take, if there has been a sample.
func (r *Rate) Time(units int) (estimate time.Duration, isKnown bool) {
	if r.units == 0 {
		return 0, false
	}
	return time.Duration(float64(units) / r.units * r.seconds * float64(time.Second)), true
}
