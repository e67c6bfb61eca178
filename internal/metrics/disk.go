package metrics

import "github.com/prometheus/client_golang/prometheus"

// addDiskSeries adds those of the disk tier, which are 0 without one.
func (c *schedulerCollector) addDiskSeries(front, ranked prometheus.Labels) {
	add := func(kind prometheus.ValueType, name, help string, labels prometheus.Labels, value func(*State) int64) {
		c.series = append(c.series, derived{prometheus.NewDesc(name, help, nil, labels), kind, func(s *State) float64 { return float64(value(s)) }})
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	add(gauge, "radish_disk_used_bytes", "The blocks of all models and replicas in the disk tier's folder, as last seen.", front,
		func(s *State) int64 { return s.Disk.UsedBytes })
	add(gauge, "radish_disk_max_bytes", "The disk tier's size limit.", front, func(s *State) int64 { return s.Disk.MaxBytes })
	add(gauge, "radish_disk_pending_blocks", "Blocks that wait to be written.", front, func(s *State) int64 { return int64(s.Disk.PendingBlocks) })

	stored := with(ranked, "storage_backend", "file")
	add(counter, "sglang:prefetched_tokens_total", "Slots read from the disk tier.", stored, func(s *State) int64 { return s.Disk.ReadSlots })
	add(counter, "sglang:backuped_tokens_total", "Slots written to the disk tier.", stored, func(s *State) int64 { return s.Disk.WrittenSlots })
	add(counter, "radish_disk_skipped_tokens_total", "Slots that the disk tier lacked and did not get.", front,
		func(s *State) int64 { return s.Disk.SkippedSlots })
	add(counter, "radish_disk_recomputed_tokens_total", "Tokens that were on the disk, but were computed because that was sooner or a read failed.", front,
		func(s *State) int64 { return s.Disk.RecomputedTokens })
	const faults = "Faults of the disk tier. Each costs at most a miss."
	add(counter, "radish_disk_faults_total", faults, with(front, "kind", "damaged"), func(s *State) int64 { return s.Disk.DamagedBlocks })
	add(counter, "radish_disk_faults_total", faults, with(front, "kind", "error"), func(s *State) int64 { return s.Disk.Errors })
}
