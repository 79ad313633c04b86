-- Turns a reading in Fahrenheit, such as "98.6", into Celsius. Whatever is not a number is filtered out.
function handle(payload, ctx)
    local fahrenheit = tonumber(payload)
    return fahrenheit and ("%.2f"):format((fahrenheit - 32) / 1.8)
end
