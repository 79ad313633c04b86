# Every reading sent to temperature.f comes out of temperature.c, in Celsius.

namespace "persistent://public/default" {
  retention_seconds            = 300
  subscription_timeout_seconds = 3600
}

function "to-celsius" {
  path        = "to_celsius.lua"
  max_runtime = "250ms"
}

binding {
  source   = "persistent://public/default/temperature.f"
  function = "to-celsius"
  target   = "persistent://public/default/temperature.c"
}
